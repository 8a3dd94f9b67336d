//! Steps, collectives and statistics, as `report`, `convert` and the exporters all see them.
//!
//! A [`Reader`] takes the batches of a trace, and ends with a [`Timeline`] for each process.

#![forbid(unsafe_code)]

mod breakdown;
mod collectives;
mod durations;
mod gaps;
mod intervals;
mod names;
mod operators;
mod reader;
mod timeline;
mod windows;

pub use breakdown::{Breakdown, Lane};
pub use collectives::{Collective, Identity, number_ranks};
pub use durations::Durations;
pub use gaps::Gap;
pub use intervals::Interval;
pub use names::{Markers, STEP_MARKER};
pub use reader::{Detail, Reader, is_activity};
pub use timeline::{Activity, HostSlice, Launch, Step, Timeline, Work};
pub use windows::is_window;
