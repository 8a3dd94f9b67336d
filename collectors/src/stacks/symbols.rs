//! Names for places: functions with those inlined into them, source lines, and static variables.

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};
use tracebus_plugin_api::{Frame, FrameId, Sink, StackId};

use super::Place;
use super::binary::Binary;
use super::perf_map::PerfMap;
use crate::demangle::readable;

thread_local! {
    /// One for all collectors, so that each file is parsed once.
    static SYMBOLIZER: Symbolizer = Symbolizer::builder().enable_demangling(false).build();
}

#[derive(Default)]
pub struct Symbols {
    /// Keeps the frames of the agent.
    own_frames: bool,
    named: HashMap<Place, Named>,
    perf_maps: HashMap<i32, PerfMap>,
}

struct Named {
    /// Outermost first.
    frames: SmallVec<[FrameId; 4]>,
    /// Where its function starts.
    function: Option<Place>,
    /// The function that it calls, if it is a call that says so.
    callee: Option<(Place, FrameId)>,
}

impl Symbols {
    pub fn new(own_frames: bool) -> Self {
        Symbols { own_frames, ..Symbols::default() }
    }

    /// `places` come innermost first.
    ///
    /// A function that ends by jumping to another, as one that ends in an unlock does, has left the stack. It is put
    /// back if the call to it is direct.
    pub fn stack(&mut self, places: &[Place], sink: &mut Sink) -> StackId {
        let (mut frames, mut callee) = (SmallVec::<[FrameId; 64]>::new(), None::<(Place, FrameId)>);
        for &place in places.iter().rev() {
            let named = self.named.entry(place).or_insert_with(|| name(place, &mut self.perf_maps, sink));
            frames.extend(callee.filter(|it| Some(it.0) != named.function).map(|it| it.1));
            let is_shown = self.own_frames || !matches!(place, Place::File(binary, _) if binary.is_ours);
            frames.extend(named.frames.iter().copied().filter(|_| is_shown));
            callee = named.callee.filter(|_| is_shown);
        }
        sink.stack_of(frames)
    }

    /// The static variable at a place, with the offset into it.
    pub fn variable(place: Place) -> Option<String> {
        let Place::File(binary, address) = place else { return None };
        with_symbol(binary, address, |symbol| {
            match symbol.size.filter(|&size| symbol.offset < size).and(Some(symbol.offset))? {
                0 => Some(readable(&symbol.name)),
                offset => Some(format!("{}+{offset:#x}", readable(&symbol.name))),
            }
        })?
    }
}

fn with_symbol<T>(binary: &Binary, address: u64, work: impl FnOnce(Sym) -> T) -> Option<T> {
    let source = binary.has(address).then(|| Source::Elf(Elf::new(&binary.path)))?;
    SYMBOLIZER
        .with(|symbolizer| symbolizer.symbolize_single(&source, Input::VirtOffset(address)).ok()?.into_sym().map(work))
}

/// Code with no symbol is named after its file.
fn name(place: Place, perf_maps: &mut HashMap<i32, PerfMap>, sink: &mut Sink) -> Named {
    let plain =
        |frame: Frame, sink: &mut Sink| Named { frames: smallvec![sink.frame(&frame)], function: None, callee: None };
    let (binary, address) = match place {
        Place::File(binary, address) => (binary, address),
        Place::Label(label) => return plain(Frame::named(label), sink),
        Place::Generated { pid, address } => {
            return plain(
                Frame::named(perf_maps.entry(pid).or_default().name(pid, address).unwrap_or("[generated]")),
                sink,
            );
        }
    };
    let frame = |symbol: &str, source: Option<&CodeInfo>| Frame {
        function: readable(symbol),
        module: binary.path.to_string_lossy().into_owned(),
        file: source.map(|it| it.to_path().to_string_lossy().into_owned()).unwrap_or_default(),
        line: source.and_then(|it| it.line).unwrap_or(0),
    };
    let callee = binary.callee(address).and_then(|target| {
        let starting =
            with_symbol(binary, target, |it| (it.offset == 0).then(|| frame(&it.name, it.code_info.as_deref())))??;
        Some((Place::File(binary, target), sink.frame(&starting)))
    });
    let named = with_symbol(binary, address, |symbol| {
        let inlined = symbol.inlined.iter().map(|it| frame(&it.name, it.code_info.as_ref()));
        let frames = [frame(&symbol.name, symbol.code_info.as_deref())].into_iter().chain(inlined);
        Named {
            frames: frames.map(|it| sink.frame(&it)).collect(),
            function: Some(Place::File(binary, symbol.addr)),
            callee,
        }
    });
    named.unwrap_or_else(|| {
        plain(frame(&format!("[{}]", binary.path.file_name().unwrap_or_default().display()), None), sink)
    })
}
