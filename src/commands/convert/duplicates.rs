//! rocprofv3 can write one run in several formats at once, side by side. Only one of them is read.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;
use tracebus_plugin_api::Input;

use super::inputs::Recognized;

/// The sources for those formats, from the one that holds least to the one that holds most.
const SOURCES: [&str; 4] = ["perfetto", "rocprofv3-json", "rocprofv3-csv", "rocpd"];

static EVENT_FILE: LazyLock<Regex> = LazyLock::new(|| {
    let tables = "(?:kernel|[a-z]+_api|memory_copy|memory_allocation|scratch_memory)_trace|counter_collection|pc_sampling_[a-z_]+";
    Regex::new(&format!(r"^(.+?)_(?:results|{tables})\.")).expect("the pattern is valid")
});

/// The folder and prefix of each file of events; `None` for one that is not named as rocprofv3 names them.
fn runs(input: &Recognized) -> Vec<Option<PathBuf>> {
    let run = |file: &Path| {
        let name = file.file_name()?.to_string_lossy();
        let has_events = !name.contains("_stats.csv") && !name.contains("_agent_info.csv");
        has_events.then(|| EVENT_FILE.captures(&name).map(|parts| file.with_file_name(&parts[1])))
    };
    input.files.iter().filter(|_| SOURCES.contains(&input.name)).filter_map(|file| run(file)).collect()
}

/// Removes each input whose runs are all there in another format, and returns a note for it.
pub fn remove(inputs: &mut Vec<Recognized>) -> Vec<String> {
    let mut notes = Vec::new();
    for source in SOURCES {
        let others = inputs.iter().filter(|input| input.name != source);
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
