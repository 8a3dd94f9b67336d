//! What a `pid` and `tid` stand for. Either may be text, and in some dialects they are a device and a stream.

use foldhash::HashMap;
use tracebus_plugin_api::TrackId;

use super::parse::{Block, Id, RawEvent};
use crate::sources::import::{Import, numbers_in};

/// Text ids get numbers from here down, far from any real one.
const FIRST_TEXT_ID: i64 = i64::MIN / 2;

/// A pid and a tid, as numbers.
pub type Pair = (i64, i64);

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Thread(TrackId),
    /// In TensorFlow's files, a stream whose slices are kernels or copies.
    Stream(TrackId),
    /// In TensorFlow's files, another view of the GPU's work.
    Derived(TrackId),
}

#[derive(Default)]
pub struct Tracks {
    text_ids: HashMap<String, i64>,
    texts: Vec<String>,
    process_names: HashMap<i64, String>,
    thread_names: HashMap<Pair, String>,
    places: HashMap<Pair, Place>,
    processes: HashMap<i64, TrackId>,
    /// The process that the GPUs are shown under: the first that makes a GPU call, or else the first of all.
    pub gpu_user: Option<i64>,
    pub first_process: Option<i64>,
    gpu_process: Option<TrackId>,
    pub has_tensorflow_gpu: bool,
}

impl Tracks {
    #[inline]
    pub fn number(&mut self, block: &Block, id: Id) -> i64 {
        let text = match id {
            Id::Number(number) => return number,
            Id::Text(span) => block.text(span),
        };
        self.text_ids.get(text).copied().unwrap_or_else(|| {
            self.texts.push(text.to_owned());
            *self.text_ids.entry(text.to_owned()).or_insert(FIRST_TEXT_ID - self.texts.len() as i64)
        })
    }

    #[inline]
    pub fn pair(&mut self, block: &Block, event: &RawEvent) -> Pair {
        (self.number(block, event.pid), self.number(block, event.tid))
    }

    fn text(&self, id: i64) -> Option<&str> {
        self.texts.get(usize::try_from(FIRST_TEXT_ID.checked_sub(id)?.checked_sub(1)?).ok()?).map(String::as_str)
    }

    /// A number, or the first in a text such as "stream 7".
    pub fn number_in(&self, id: i64) -> i64 {
        self.text(id).map_or(id, |text| numbers_in(text).next().unwrap_or(0))
    }

    /// Whether the file has GPU calls, or calls this event's thread a stream.
    pub fn may_be_stream(&mut self, block: &Block, event: &RawEvent) -> bool {
        let pair = self.pair(block, event);
        let name = self.text(pair.1).or(self.thread_names.get(&pair).map(String::as_str));
        self.gpu_user.is_some() || name.is_some_and(|name| name.to_ascii_lowercase().starts_with("stream"))
    }

    /// Takes in a metadata event.
    pub fn learn(&mut self, block: &Block, event: &RawEvent) {
        let pair = self.pair(block, event);
        match (block.text(event.name), block.argument(event, "name").text()) {
            ("process_name", Some(name)) => {
                self.has_tensorflow_gpu |= tensorflow_device(name).is_some();
                self.process_names.insert(pair.0, name.to_owned());
            }
            ("thread_name", Some(name)) => _ = self.thread_names.insert(pair, name.to_owned()),
            _ => {}
        }
    }

    pub fn is_tensorflow_gpu(&self, pid: i64) -> bool {
        self.has_tensorflow_gpu && self.process_names.get(&pid).is_some_and(|name| tensorflow_device(name).is_some())
    }

    /// A pid that is text is a heading, such as PyTorch's "Spans", and no process.
    pub fn process(&mut self, pid: i64, import: &mut Import) -> TrackId {
        if let Some(&known) = self.processes.get(&pid) {
            return known;
        }
        let track = match self.text(pid) {
            Some("") => import.host,
            Some(text) => import.group(import.host, text),
            None => import.process(pid),
        };
        *self.processes.entry(pid).or_insert(track)
    }

    pub fn gpu_process(&mut self, import: &mut Import) -> TrackId {
        let process =
            self.gpu_process.unwrap_or_else(|| self.process(self.gpu_user.or(self.first_process).unwrap_or(0), import));
        *self.gpu_process.insert(process)
    }

    #[inline]
    pub fn place(&mut self, pair: Pair, import: &mut Import) -> Place {
        match self.places.get(&pair) {
            Some(&place) => place,
            None => {
                let place = self.tensorflow_place(pair, import).unwrap_or_else(|| {
                    let process = self.process(pair.0, import);
                    Place::Thread(match (self.text(pair.0), self.text(pair.1)) {
                        (None, None) => import.thread(process, pair.1),
                        (_, Some(text)) => import.group(process, text),
                        (Some(_), None) => import.group(process, &pair.1.to_string()),
                    })
                });
                *self.places.entry(pair).or_insert(place)
            }
        }
    }

    /// TensorFlow 1 names processes `/gpu:0/stream:7 Compute`, and lists each operation again under `stream:all`.
    /// TensorFlow 2 and JAX name a process `/device:GPU:0`, and its threads `Stream #7(Compute)`.
    fn tensorflow_place(&mut self, pair: Pair, import: &mut Import) -> Option<Place> {
        let (device, rest) =
            tensorflow_device(self.process_names.get(&pair.0)?).map(|(device, rest)| (device, rest.to_owned()))?;
        let thread = self.thread_names.get(&pair).cloned().unwrap_or_default();
        let first_form = rest.strip_prefix("/stream:").and_then(|rest| rest.strip_suffix(" Compute")?.parse().ok());
        let stream = first_form.or_else(|| numbers_in(thread.strip_prefix("Stream #")?).next());
        let process = self.gpu_process(import);
        Some(match stream {
            Some(stream) => Place::Stream(import.queue(process, device, stream, stream)),
            None => {
                let device = import.device(process, device);
                Place::Derived(import.group(device, format!("{} {thread}", rest.trim_start_matches('/')).trim()))
            }
        })
    }

    /// Names come last in some files.
    pub fn apply_names(&self, import: &mut Import) {
        let mut names: Vec<_> =
            self.processes.iter().filter_map(|(pid, &track)| Some((track, self.process_names.get(pid)?))).collect();
        for (pair, place) in &self.places {
            if let (Place::Thread(track), Some(name)) = (place, self.thread_names.get(pair)) {
                names.push((*track, name));
            }
        }
        names.sort_unstable();
        names
            .into_iter()
            .filter(|(track, _)| *track != import.host)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|(track, name)| import.rename(track, name));
    }
}

/// The index of the GPU that a process stands for, and the rest of its name. A name that starts with `/job:` is
/// TensorFlow 1's host side of a device.
fn tensorflow_device(name: &str) -> Option<(i64, &str)> {
    let rest = name.split_once("/device:GPU:").or_else(|| name.split_once("/gpu:"))?.1;
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    let (index, rest) = (rest[..digits].parse().ok()?, &rest[digits..]);
    (!rest.ends_with(" Compute") && !rest.ends_with(" Tensors") || rest.starts_with('/')).then_some((index, rest))
}
