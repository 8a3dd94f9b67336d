//! From the bus to the user: exports, the output folder, and the closing summary.

mod export;
mod folder;
mod highlights;
mod progress;
mod ranks;

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;
use indexmap::IndexSet;
use tracebus_plugin_api::{Gap, Summary};

pub use export::{Exports, export};
pub use folder::{Folder, UNFINISHED_CAPTURE, control_link, find_capture};
pub use highlights::Highlights;
pub use progress::Progress;
pub use ranks::claim_rank_folder;

use crate::text;

/// The Perfetto UI runs out of memory at about this many slices.
const MAX_EVENTS_FOR_THE_UI: u64 = 10_000_000;
const GAPS_SHOWN: usize = 10;

/// A failure after the events were written, as one more reason why the run is incomplete.
pub fn failure(what: &str, error: &anyhow::Error) -> Gap {
    Gap { collector: what.to_owned(), reason: format!("{error:#}"), dropped: 0, time_ns: None }
}

/// Whether a trace is whole, and if not, why. The last line has no ending.
pub fn completeness(summary: &Summary) -> String {
    let counts: Vec<_> = summary.collectors.iter().map(|(name, totals)| format!("{name} {}", totals.events)).collect();
    let (verdict, events) =
        (if summary.complete { "complete" } else { "INCOMPLETE" }, text::count(summary.events(), "event"));
    let mut lines = vec![format!("trace {verdict}: {events} ({}), {} dropped", counts.join(", "), summary.dropped())];
    let gaps = summary.gaps.iter().take(GAPS_SHOWN);
    lines.extend(gaps.map(|gap| format!("missing: {}: {}", gap.collector, text::shortened(&gap.reason, 400))));
    if summary.gaps.len() > GAPS_SHOWN {
        lines.push(format!(
            "and {}, listed in the JSON",
            text::count((summary.gaps.len() - GAPS_SHOWN) as u64, "more gap")
        ));
    }
    lines.extend(summary.notes.iter().take(GAPS_SHOWN).map(|note| format!("note: {}", text::shortened(note, 400))));
    lines.iter().map(|line| text::printable(line)).collect::<Vec<_>>().join("\n  ")
}

pub fn size_warning(summary: &Summary, input: &Path) -> Option<String> {
    (summary.events() > MAX_EVENTS_FOR_THE_UI).then(|| {
        let split = format!("`tracebus convert {} --split 5000000`", input.display());
        format!("warning: the UI holds about 10 M slices; cut the trace with {split}, or --from and --to")
    })
}

/// Puts the files in place and tells the user how it went.
pub fn conclude(folder: Folder, summary: &Summary, exit_status: Option<u8>, highlights: &Highlights) -> Result<()> {
    let path = folder.path().to_owned();
    let published = folder.publish(summary, exit_status);
    let mut report = format!("{}{highlights}", completeness(summary));
    if let Ok(files) = &published {
        let names: IndexSet<_> =
            files.iter().filter_map(|file| file.iter().next()).map(|name| name.to_string_lossy()).collect();
        let listed = text::some_of(&names.iter().map(|name| name.to_string()).collect::<Vec<_>>());
        write!(report, "\n  files in {}: {}", path.display(), listed)?;
        if names.contains("trace.pftrace") {
            write!(
                report,
                "\n  run `tracebus report {0}` or `tracebus view {0}`, or open {1} at https://ui.perfetto.dev",
                path.display(),
                path.join("trace.pftrace").display()
            )?;
            report.extend(size_warning(summary, &path).map(|warning| format!("\n  {warning}")));
        }
    }
    text::tell(&report);
    published.map(drop)
}
