//! CPU samples as `PerfSample` packets, of which the UI makes a flame graph.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use indexmap::IndexSet;
use tracebus_plugin_api::{Catalog, StackId};

use super::fields::{frame, interned, sample};
use super::wire::Wire;

/// All samples share one sequence, since the UI adds an empty track for each. Sequence 1 has the descriptors and
/// statistics, and those of the tracks follow this one.
pub const SEQUENCE: u64 = 2;
/// Starts the body of a sample. No field of a track event starts with 0.
const MARK: u8 = 0;

/// The processor is left out, since the UI would add an empty track for each.
pub fn encode(stack: StackId, out: &mut Vec<u8>) {
    out.push(MARK);
    out.uint(sample::CALLSTACK_IID, u64::from(stack.0) + 1);
    out.uint(sample::CPU_MODE, sample::USER_MODE);
}

/// The fields of the sample, if this body is one.
#[inline(always)]
pub fn split(body: &[u8]) -> Option<&[u8]> {
    body.strip_prefix(&[MARK])
}

/// The entries of `InternedData` that samples with these stacks need.
pub fn interned(catalog: &Catalog, stacks: &HashSet<StackId>) -> Vec<Vec<u8>> {
    let mut entries = Vec::new();
    let mut add = |table, iid: usize, fields: &dyn Fn(&mut Vec<u8>)| {
        let mut entry = Vec::new();
        entry.message(table, |out| {
            out.uint(interned::IID, iid as u64 + 1);
            fields(out);
        });
        entries.push(entry);
    };
    let mut frames = BTreeMap::new();
    for &stack in stacks.iter().collect::<BTreeSet<_>>() {
        let calls: Vec<_> = catalog.stack(stack).collect();
        add(interned::CALLSTACKS, stack.index(), &|out| {
            calls.iter().rev().for_each(|(id, _)| out.uint(interned::FRAME_IDS, u64::from(id.0) + 1));
        });
        frames.extend(calls);
    }
    let [mut functions, mut modules, mut files]: [IndexSet<&str>; 3] = Default::default();
    for (id, it) in frames {
        let (function, module) = (functions.insert_full(&it.function).0, modules.insert_full(&it.module).0);
        let file = (!it.file.is_empty()).then(|| files.insert_full(&it.file).0);
        add(interned::FRAMES, id.index(), &|out| {
            out.uint(frame::FUNCTION_IID, function as u64 + 1);
            out.uint(frame::MAPPING_IID, module as u64 + 1);
            // Perfetto takes frames with one name and address for one, whatever their lines.
            out.uint(frame::ADDRESS, id.0.into());
            if let Some(file) = file {
                out.uint(frame::FILE_IID, file as u64 + 1);
                out.uint(frame::LINE, it.line.into());
            }
        });
    }
    for index in 0..modules.len() {
        add(interned::MAPPINGS, index, &|out| out.uint(interned::PATH_IIDS, index as u64 + 1));
    }
    // Perfetto puts a slash before each part of a path.
    let modules = modules.iter().map(|path| path.strip_prefix('/').unwrap_or(path)).collect();
    let texts: [Vec<_>; 3] = [functions.into_iter().collect(), modules, files.into_iter().collect()];
    for (table, texts) in [interned::FUNCTIONS, interned::MAPPING_PATHS, interned::SOURCE_PATHS].into_iter().zip(texts)
    {
        texts.iter().enumerate().for_each(|(index, text)| add(table, index, &|out| out.bytes(interned::TEXT, text)));
    }
    entries
}
