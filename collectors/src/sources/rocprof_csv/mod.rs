//! The `rocprofv3-csv` source.

mod own;
mod pc_samples;
mod sheet;
mod tables;

use std::collections::BTreeMap;
use std::path::Path;

use tracebus_plugin_api::anyhow::{Context, ensure};
use tracebus_plugin_api::{Input, Plugin, Result, Sink, Source, register, settings};

use super::import::Import;
use sheet::Header;
use tables::{Run, Table};

settings! {
    /// The CSV files of rocprofv3: one, or a folder of them.
    struct RocprofCsv {}
}

register!(Plugin::source::<RocprofCsv>("rocprofv3-csv"));

/// A folder's files are named `<prefix>_<one of these>.csv`, with a prefix for each process or run.
const SUFFIXES: [&str; 14] = [
    "kernel_trace",
    "hip_api_trace",
    "hsa_api_trace",
    "marker_api_trace",
    "rccl_api_trace",
    "rocdecode_api_trace",
    "rocjpeg_api_trace",
    "memory_copy_trace",
    "memory_allocation_trace",
    "scratch_memory_trace",
    "counter_collection",
    "pc_sampling",
    "agent_info",
    "stats",
];

struct File<'a> {
    input: Box<dyn Input + 'a>,
    header: Header,
    table: Table,
}

/// The CSV files of an input that are rocprofv3's or ours.
fn files(input: &dyn Input) -> Result<Vec<File<'_>>> {
    let mut paths = vec![input.path().to_owned()];
    if input.path().is_dir() {
        paths = std::fs::read_dir(input.path())?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        paths.retain(|path| {
            path.is_file() && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        });
        paths.sort();
    }
    paths.iter().filter_map(|path| File::open(input, path).transpose()).collect()
}

impl<'a> File<'a> {
    fn open(beside: &'a dyn Input, path: &Path) -> Result<Option<Self>> {
        let input = beside.sibling(path)?;
        Ok(Header::find(&*input).and_then(|header| Some(File { table: Table::of(&header)?, header, input })))
    }

    /// Counts the rows of a table that holds events which are not read.
    fn report_unread(&self, why: &str, sink: &mut Sink) -> Result<()> {
        let mut count = 0;
        self.header.rows(&*self.input, drop, |_| {
            count += 1;
            Ok(())
        })?;
        sink.gap(format!("{} was not read: {why}", self.input.path().display()), count, None);
        Ok(())
    }
}

impl Source for RocprofCsv {
    fn recognizes(&self, input: &dyn Input) -> bool {
        files(input).is_ok_and(|files| !files.is_empty())
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let files = files(input)?;
        ensure!(
            input.path().is_dir() || files.iter().any(|file| file.table < Table::Agents),
            "it has no events; convert the *_trace.csv beside it, or their folder"
        );
        for file in files.iter().filter(|file| file.table == Table::OwnKind) {
            file.report_unread("convert the capture, trace.db or trace.pftrace of that run instead", sink)?;
        }
        own::inherit_gaps(input, sink)?;
        if !files.iter().any(|file| file.table.has_events()) {
            return Ok(());
        }
        let mut runs = BTreeMap::<String, Vec<File>>::new();
        for file in files.into_iter().filter(|file| file.table.has_events() || file.table == Table::Agents) {
            let name = file.input.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
            let prefix =
                SUFFIXES.iter().find_map(|suffix| name.split_once(suffix)).map_or(&*name, |(prefix, _)| prefix);
            runs.entry(prefix.trim_end_matches('_').to_owned()).or_default().push(file);
        }
        let mut import = Import::new(input, sink);
        for (scope, (prefix, mut files)) in runs.into_iter().enumerate() {
            files.sort_by_key(|file| file.table);
            let has_samples = files.iter().any(|file| file.table == Table::PcSamples);
            let mut run = Run::new(scope as u64, prefix.parse().ok(), has_samples);
            if files.iter().any(|file| file.table == Table::Kernels) {
                let mut counters = files.iter().filter(|file| file.table == Table::Counters);
                counters.try_for_each(|file| run.survey(&file.header, &*file.input))?;
            }
            for File { input: file, header, table } in files {
                let read = run.read(table, &header, &*file, &mut import);
                if input.path().is_dir() { read.with_context(|| file.path().display().to_string())? } else { read? }
            }
        }
        Ok(())
    }
}
