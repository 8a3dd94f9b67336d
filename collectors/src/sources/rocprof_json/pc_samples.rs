//! The PC samples in rocprofv3's JSON. They refer to dispatches and to texts.

use std::io::Read;

use serde::Deserialize;
use serde_json::Value as Json;
use tracebus_plugin_api::kinds::Code;

use crate::amd::pc_samples::{Sample, Snapshot, Writer};
use crate::sources::amd::Dispatches;
use crate::sources::import::Import;
use crate::sources::json::{End, JsonStream, with_serde};

pub const TEXTS: [&str; 2] = ["pc_sample_instructions", "pc_sample_comments"];
pub const SAMPLES: [&str; 2] = ["pc_sample_host_trap", "pc_sample_stochastic"];

#[derive(Deserialize)]
struct Entry {
    record: Record,
    /// The place of its instruction among the texts; -1 for none.
    inst_index: Option<i64>,
}

#[derive(Deserialize)]
struct Record {
    timestamp: i64,
    pc: Pc,
    exec_mask: Option<u64>,
    dispatch_id: Option<i64>,
    /// A number or a truth value.
    wave_issued: Option<Json>,
    #[serde(default)]
    inst_type: String,
    wave_cnt: Option<u64>,
    snapshot: Option<Reason>,
}

#[derive(Deserialize)]
struct Pc {
    code_object_id: u64,
    code_object_offset: u64,
}

#[derive(Deserialize)]
struct Reason {
    stall_reason: String,
}

#[derive(Default)]
pub struct Reader {
    instructions: Vec<String>,
    sources: Vec<String>,
    pub dispatches: Dispatches,
}

impl Reader {
    pub fn are_expected(&self) -> bool {
        !self.instructions.is_empty()
    }

    /// Reads the array of one of the [`TEXTS`].
    pub fn read_texts(
        &mut self,
        key: &str,
        stream: &mut JsonStream<impl Read>,
        outer_keys: &[&'static str],
    ) -> Option<End> {
        let texts = if key == TEXTS[0] { &mut self.instructions } else { &mut self.sources };
        stream.elements(outer_keys, with_serde(|text| texts.push(text)))
    }

    /// Reads an array of samples.
    pub fn read(
        &mut self,
        stream: &mut JsonStream<impl Read>,
        outer_keys: &[&'static str],
        pid: i64,
        import: &mut Import,
    ) -> Option<End> {
        let mut writer = None;
        let write = |Entry { record, inst_index }| {
            let mut text = |texts: &[String]| {
                let text = texts.get(usize::try_from(inst_index?).ok()?).filter(|text| !text.is_empty())?;
                Some(import.sink.name(text))
            };
            let (instruction, source) = (text(&self.instructions), text(&self.sources));
            let (code_object, pc) = (Some(record.pc.code_object_id), Some(record.pc.code_object_offset));
            let issued = record.wave_issued.is_some_and(|issued| issued == 1 || issued == true);
            let sample = Sample {
                code: Code { instruction, source, code_object, pc },
                dispatch: record.dispatch_id.map(i64::unsigned_abs),
                exec_mask: record.exec_mask,
                snapshot: (record.snapshot)
                    .map(|it| Snapshot::named(issued, &record.inst_type, &it.stall_reason, record.wave_cnt)),
                ..Sample::default()
            };
            let event = self.dispatches.sample(import, record.dispatch_id, pid, record.timestamp);
            writer.get_or_insert_with(|| Writer::new(import.sink)).write(import.sink, event, &sample);
        };
        stream.elements(outer_keys, with_serde(write))
    }
}
