//! A folder into which rocprofv3 decoded the thread trace of one dispatch.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use foldhash::HashMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tracebus_plugin_api::anyhow::ensure;
use tracebus_plugin_api::{Input, NameId, Result, Sink};

use crate::amd::att::{Address, Category, Executed, MAX_CYCLE, Program, Realtime, Slot, Timeline};
use crate::demangle::readable;

const MAX_FILE_BYTES: u64 = 256 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Index {
    counter_names: Option<Vec<String>>,
    /// By engine, SIMD, slot and turn: the file, and the wave's begin and end.
    #[expect(clippy::type_complexity, reason = "it is the file's shape")]
    wave_filenames: Option<BTreeMap<u64, BTreeMap<u8, BTreeMap<u8, BTreeMap<u64, (String, u64, u64)>>>>>,
}

#[derive(Deserialize)]
struct WaveFile {
    wave: WaveDetail,
}

#[derive(Deserialize)]
struct WaveDetail {
    cu: u8,
    /// Time, category, stall, duration and line.
    #[serde(default)]
    instructions: Option<Vec<[i64; 5]>>,
}

#[derive(Deserialize)]
struct Counters {
    /// Time, four values, unit and bank.
    data: Option<Vec<[i64; 7]>>,
}

fn cycle(value: u64) -> i64 {
    value.min(MAX_CYCLE as u64) as i64
}

fn load<T: DeserializeOwned>(beside: &dyn Input, path: &Path) -> Result<T> {
    let mut bytes = Vec::new();
    beside.sibling(path)?.open()?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than the limit of 256 MiB");
    Ok(serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))?)
}

pub fn is_one(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).is_file();
    has("filenames.json") && (has("occupancy.json") || has(super::code_json::FILE_NAME))
        || has("occupancy.json") && has(super::code_json::FILE_NAME)
}

/// The names of the performance counters, which the raw trace lacks.
pub fn counter_names(beside: &dyn Input, folder: &Path) -> Vec<String> {
    load::<Index>(beside, &folder.join("filenames.json")).ok().and_then(|it| it.counter_names).unwrap_or_default()
}

pub struct Decoded<'a> {
    beside: &'a dyn Input,
    folder: &'a Path,
    index: Index,
    occupancy: Json,
    realtime: Json,
}

impl<'a> Decoded<'a> {
    pub fn open(beside: &'a dyn Input, folder: &'a Path, sink: &mut Sink) -> Self {
        let mut it = Decoded { beside, folder, index: Index::default(), occupancy: Json::Null, realtime: Json::Null };
        it.index = it.read("filenames.json", sink).unwrap_or_default();
        it.occupancy = it.read("occupancy.json", sink).unwrap_or_default();
        it.realtime = it.read_if_there("realtime.json", sink).unwrap_or_default();
        it
    }

    /// A file that cannot be read is a gap.
    fn read<T: DeserializeOwned>(&self, name: &str, sink: &mut Sink) -> Option<T> {
        let path = self.folder.join(Path::new(name).file_name().unwrap_or_default());
        let report = |error| sink.gap(format!("{}: {error:#}; convert the .att file instead", path.display()), 0, None);
        load(self.beside, &path).map_err(report).ok()
    }

    fn read_if_there<T: DeserializeOwned>(&self, name: &str, sink: &mut Sink) -> Option<T> {
        self.folder.join(name).exists().then(|| self.read(name, sink))?
    }

    pub fn engines(&self) -> Vec<u64> {
        let listed = self.occupancy.as_object().into_iter().flatten().filter_map(|(key, _)| key.parse().ok());
        let mut engines: Vec<_> = listed.chain(self.index.wave_filenames.iter().flatten().map(|it| *it.0)).collect();
        engines.sort_unstable();
        engines.dedup();
        engines
    }

    pub fn realtime(&self, engine: u64) -> Realtime {
        let mut realtime = Realtime { hertz: self.realtime["metadata"]["frequency"].as_u64(), ..Realtime::default() };
        for pair in self.realtime[format!("SE{engine}")].as_array().into_iter().flatten() {
            pair[0].as_u64().zip(pair[1].as_u64()).into_iter().for_each(|it| realtime.add(cycle(it.0), it.1));
        }
        realtime
    }

    /// The folder names a kernel by its symbol, or else as `<code object> / 0x<offset>`.
    fn kernel(&self, index: u64, program: &mut Program, sink: &mut Sink) -> NameId {
        let label = self.occupancy["dispatches"][index.to_string()].as_str().unwrap_or("0 / 0x0");
        let entry = label.split_once(" / 0x").and_then(|(code_object, offset)| {
            Some(Address { code_object: code_object.parse().ok()?, offset: u64::from_str_radix(offset, 16).ok()? })
        });
        match entry {
            Some(entry) => program.kernel_at(Some(entry).filter(|entry| entry.offset != 0), sink),
            None => sink.name(&readable(label)),
        }
    }

    pub fn write(&self, mut timeline: Timeline) {
        let (engine, has_detail) = (timeline.stream.engine, !timeline.stream.occupancy_only);
        let mut files = BTreeMap::new();
        for (&simd, slots) in self.index.wave_filenames.as_ref().and_then(|all| all.get(&engine)).into_iter().flatten()
        {
            for (&slot, turns) in slots {
                files.extend(
                    turns.values().map(|(name, begin, end)| ((cycle(*begin), simd, slot), (name, cycle(*end)))),
                );
            }
        }
        let (mut kernels, mut last) = (HashMap::default(), 0);
        for row in self.occupancy[engine.to_string()].as_array().into_iter().flatten() {
            let [Some(time), Some(unit @ ..256), Some(simd @ ..256), Some(slot @ ..256), Some(starts), Some(index)] =
                [0, 1, 2, 3, 4, 5].map(|column| row[column].as_u64())
            else {
                timeline.damage("a row of occupancy.json is damaged", last);
                continue;
            };
            let (time, slot) = (cycle(time), Slot { unit: unit as u8, simd: simd as u8, slot: slot as u8 });
            last = last.max(time);
            if starts == 0 {
                timeline.end(slot, time);
                continue;
            }
            let stream = &mut timeline.stream;
            let kernel = *kernels.entry(index).or_insert_with(|| self.kernel(index, stream.program, stream.sink));
            timeline.start(slot, time, kernel);
            let key = (time, slot.simd, slot.slot);
            let Some((name, _)) = files.get(&key).filter(|_| has_detail) else { continue };
            match self.read::<WaveFile>(name, timeline.stream.sink) {
                // The same slot of another unit may be filled in the same cycle.
                Some(file) if file.wave.cu != slot.unit => continue,
                Some(file) => write_instructions(file.wave, slot, time, kernel, &mut timeline),
                None => {}
            }
            files.remove(&key);
        }
        // Waves that occupancy.json lacks.
        for ((begin, simd, slot), (name, end)) in files.into_iter().filter(|_| has_detail) {
            let Some(WaveFile { wave }) = self.read(name, timeline.stream.sink) else { continue };
            let slot = Slot { unit: wave.cu, simd, slot };
            let kernel = timeline.stream.program.kernel_at(None, timeline.stream.sink);
            timeline.start(slot, begin, kernel);
            write_instructions(wave, slot, begin, kernel, &mut timeline);
            timeline.end(slot, end);
        }
        let name = format!("se{engine}_perfcounter.json");
        let counters = has_detail.then(|| self.read_if_there::<Counters>(&name, timeline.stream.sink)).flatten();
        for [time, values @ .., unit, bank] in counters.and_then(|it| it.data).unwrap_or_default() {
            timeline.counters(unit as u8, (bank as u8).into(), time, values.map(i64::unsigned_abs));
        }
        timeline.finish(last);
    }
}

fn write_instructions(wave: WaveDetail, slot: Slot, begin: i64, kernel: NameId, timeline: &mut Timeline) {
    let mut trail = timeline.trail(slot, begin, kernel);
    for row in wave.instructions.unwrap_or_default() {
        let [start, category, stall, duration, line] = row.map(|value| cycle(value.max(0) as u64));
        let category = Category::ALL[..=Category::Bvh as usize].get(category as usize).map_or(Category::None, |it| *it);
        let line = timeline.stream.program.line_numbered(line as u64);
        timeline.instruction(&mut trail, Executed { start, duration, stall, category }, line);
    }
    timeline.leave(trail);
}
