//! The `rocprofv3-csv` source.

mod sheet;
mod tables;

use std::collections::BTreeMap;
use std::path::PathBuf;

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
const SUFFIXES: [&str; 13] = [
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
    "agent_info",
    "stats",
];

struct File<'a> {
    input: Box<dyn Input + 'a>,
    header: Header,
    table: Table,
}

/// The CSV files of an input, and the names of those that are not rocprofv3's.
fn files(input: &dyn Input) -> Result<(Vec<File<'_>>, Vec<PathBuf>)> {
    let mut paths = vec![input.path().to_owned()];
    if input.path().is_dir() {
        paths = std::fs::read_dir(input.path())?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        paths.retain(|path| {
            path.is_file()
                && path.file_name().is_some_and(|name| name.to_string_lossy().to_lowercase().contains(".csv"))
        });
        paths.sort();
    }
    let (mut files, mut others) = (Vec::new(), Vec::new());
    for path in paths {
        let input = input.sibling(&path)?;
        match Header::find(&*input).and_then(|header| Some((Table::of(&header)?, header))) {
            Some((table, header)) => files.push(File { input, header, table }),
            None => others.push(path),
        }
    }
    Ok((files, others))
}

impl Source for RocprofCsv {
    fn recognizes(&self, input: &dyn Input) -> bool {
        files(input).is_ok_and(|(files, _)| files.iter().any(|file| file.table.has_events() || !input.path().is_dir()))
    }

    fn read(&self, input: &dyn Input, sink: &mut Sink) -> Result<()> {
        let (files, others) = files(input)?;
        ensure!(
            files.iter().any(|file| file.table.has_events()),
            "it has no events; convert the *_trace.csv beside it, or their folder"
        );
        others
            .iter()
            .for_each(|path| sink.note(format!("{} was not read: it is none of rocprofv3's traces", path.display())));
        let mut runs = BTreeMap::<String, Vec<File>>::new();
        for file in files {
            let name = file.input.path().file_name().unwrap_or_default().to_string_lossy().into_owned();
            let prefix =
                SUFFIXES.iter().find_map(|suffix| name.split_once(suffix)).map_or(&*name, |(prefix, _)| prefix);
            runs.entry(prefix.trim_end_matches('_').to_owned()).or_default().push(file);
        }
        let mut import = Import::new(input, sink);
        for (scope, (prefix, mut files)) in runs.into_iter().enumerate() {
            files.sort_by_key(|file| file.table);
            let mut run = Run::new(scope as u64, prefix.parse().ok());
            for File { input: file, header, table } in files {
                let read = run.read(table, &header, &*file, &mut import);
                if input.path().is_dir() { read.with_context(|| file.path().display().to_string())? } else { read? }
            }
        }
        Ok(())
    }
}
