//! rocprofv3 and tracebus can write one run in several formats at once, side by side. Only one of them is read.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;
use tracebus_plugin_api::Input;

use super::inputs::Recognized;

/// The sources for those formats, from the one that holds least to the one that holds most.
const AMD_SOURCES: [&str; 4] = ["perfetto", "rocprofv3-json", "rocprofv3-csv", "rocpd"];
/// Likewise, each with the name that we give its export.
const OWN_EXPORTS: [(&str, &str); 3] = [("rocprofv3-csv", "csv"), ("perfetto", "trace.pftrace"), ("rocpd", "trace.db")];

static EVENT_FILE: LazyLock<Regex> = LazyLock::new(|| {
    let tables = "(?:kernel|[a-z]+_api|memory_copy|memory_allocation|scratch_memory)_trace|counter_collection|pc_sampling_[a-z_]+";
    Regex::new(&format!(r"^(.+?)_(?:results|{tables})\.")).expect("the pattern is valid")
});

/// The folder and prefix of each file of events; `None` for one that is not named as rocprofv3 names them.
fn amd_runs(input: &Recognized) -> Vec<Option<PathBuf>> {
    let run = |file: &Path| {
        let name = file.file_name()?.to_string_lossy();
        let has_events = !name.contains("_stats.csv") && !name.contains("_agent_info.csv");
        has_events.then(|| EVENT_FILE.captures(&name).map(|parts| file.with_file_name(&parts[1])))
    };
    input.files.iter().filter(|_| AMD_SOURCES.contains(&input.name)).filter_map(|file| run(file)).collect()
}

/// The folder, if the input is named as one of our exports.
fn own_runs(input: &Recognized) -> Vec<Option<PathBuf>> {
    let path = input.input.path();
    let is_export = OWN_EXPORTS.iter().any(|&(source, name)| source == input.name && path.ends_with(name))
        && (!path.is_dir() || path.join("summary.csv").exists());
    vec![path.parent().filter(|_| is_export).map(Path::to_owned)]
}

/// Removes each input whose runs are all there in another format, and returns a note for it.
pub fn remove(inputs: &mut Vec<Recognized>) -> Vec<String> {
    [remove_lesser(inputs, &AMD_SOURCES, amd_runs), remove_lesser(inputs, &OWN_EXPORTS.map(|it| it.0), own_runs)]
        .concat()
}

fn remove_lesser(
    inputs: &mut Vec<Recognized>,
    sources: &[&str],
    runs: fn(&Recognized) -> Vec<Option<PathBuf>>,
) -> Vec<String> {
    let mut notes = Vec::new();
    for &source in sources {
        // The last holder of a run counts, so the best come last.
        let others = sources
            .iter()
            .filter(|&&it| it != source)
            .flat_map(|&it| inputs.iter().filter(move |input| input.name == it));
        let elsewhere: foldhash::HashMap<_, _> =
            others.flat_map(|input| runs(input).into_iter().flatten().map(|run| (run, input.name))).collect();
        let holder = |input: &Recognized| {
            let holders: Option<Vec<_>> = runs(input).into_iter().map(|run| elsewhere.get(&run?)).collect();
            holders?.pop()
        };
        inputs.retain(|input| {
            // The database has no PC samples.
            let has_samples =
                input.files.iter().filter_map(|file| file.file_name()?.to_str()).any(|it| it.contains("_pc_sampling_"));
            let Some(other) = holder(input).filter(|_| input.name == source && !has_samples) else { return true };
            let path = input.input.path().display();
            notes.push(format!("{path} was not read as {source}: the same run is read as {other}"));
            false
        });
    }
    notes
}
