//! From the bus to the user: exports, the output folder, and the closing summary.

mod export;
mod folder;
mod highlights;
mod progress;
mod ranks;

use std::fmt::Write;

use anyhow::Result;
use tracebus_plugin_api::{Gap, Summary};

pub use export::{Exports, export};
pub use folder::{Folder, control_link, find_capture};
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

/// Puts the files in place and tells the user how it went.
pub fn conclude(folder: Folder, summary: &Summary, exit_status: Option<u8>, highlights: &Highlights) -> Result<()> {
    let path = folder.path().to_owned();
    let published = folder.publish(summary, exit_status);
    let counts: Vec<_> = summary.collectors.iter().map(|(name, totals)| format!("{name} {}", totals.events)).collect();
    let verdict = if summary.complete { "complete" } else { "INCOMPLETE" };
    let mut report = format!(
        "trace {verdict}: {} ({}), {} dropped",
        text::count(summary.events(), "event"),
        counts.join(", "),
        summary.dropped()
    );
    for gap in summary.gaps.iter().take(GAPS_SHOWN) {
        write!(report, "\n  missing: {}: {}", text::printable(&gap.collector), text::shortened(&gap.reason, 400))?;
    }
    if summary.gaps.len() > GAPS_SHOWN {
        write!(report, "\n  and {} more gaps, listed in summary.json", summary.gaps.len() - GAPS_SHOWN)?;
    }
    for note in summary.notes.iter().take(GAPS_SHOWN) {
        write!(report, "\n  note: {}", text::shortened(note, 400))?;
    }
    write!(report, "{highlights}")?;
    if let Ok(files) = &published {
        let mut names: Vec<_> =
            files.iter().filter_map(|file| file.iter().next()).map(|name| name.to_string_lossy()).collect();
        names.dedup();
        let listed = text::some_of(&names.iter().map(|name| name.to_string()).collect::<Vec<_>>());
        write!(report, "\n  files in {}: {}", path.display(), listed)?;
        if names.contains(&"trace.pftrace".into()) {
            write!(report, "\n  open {} at https://ui.perfetto.dev", path.join("trace.pftrace").display())?;
            if summary.events() > MAX_EVENTS_FOR_THE_UI {
                write!(
                    report,
                    "\n  warning: the UI holds about 10 M slices; cut the trace with `tracebus convert {} --split 5000000`, or --from and --to",
                    path.display()
                )?;
            }
        }
    }
    text::tell(&report);
    published.map(drop)
}
