//! The tables that are no kind of event. Each rank has them, even with no rows.

use std::path::Path;

use tracebus_analysis::Timeline;
use tracebus_plugin_api::{Catalog, Result, Role, Summary, Track};

use super::events::{PLACE, write_place};
use super::table::Column::{Bool, Int, Text};
use super::table::Table;

pub const STEPS: &str = "steps";
pub const COLLECTIVES: &str = "collectives";
pub const SUMMARY: &str = "summary";

/// A row for each step and GPU.
pub fn write_steps(path: &Path, catalog: &Catalog, timelines: &[Timeline]) -> Result<()> {
    let numbers = ["step", "start_ns", "end_ns", "duration_ns", "compute_ns", "communication_ns", "copy_ns", "idle_ns"];
    let columns = [("name", Text)].into_iter().chain(numbers.map(|name| (name, Int))).chain([("unfinished", Bool)]);
    let mut table = Table::create(path, columns.chain(PLACE))?;
    for lane in timelines.iter().filter(|timeline| !timeline.steps.is_empty()).flat_map(Timeline::lanes) {
        for step in &lane.timeline.steps {
            let parts = lane.split(step.interval);
            table.text(catalog.name(step.name)).count(step.number);
            table.integer(step.interval.start_ns).integer(step.interval.end_ns).count(parts.duration_ns);
            table.count(parts.compute_ns).count(parts.communication_ns).count(parts.copy_ns).count(parts.idle_ns);
            write_place(table.flag(step.unfinished || step.cut), catalog, lane.device.unwrap_or(step.thread));
            table.end_row()?;
        }
    }
    table.finish()
}

pub fn write_collectives(path: &Path, catalog: &Catalog, timelines: &[Timeline]) -> Result<()> {
    let texts = ["id", "name", "operation", "group_name"].map(|name| (name, Text));
    let numbers = ["step", "sequence", "start_ns", "end_ns", "duration_ns"].map(|name| (name, Int));
    let mut table =
        Table::create(path, texts.into_iter().chain(numbers).chain([("synchronizing", Bool)]).chain(PLACE))?;
    for collective in timelines.iter().flat_map(|timeline| &timeline.collectives) {
        let (identity, interval) = (&collective.identity, collective.interval);
        table.text(&*identity.to_string()).text(catalog.name(collective.name));
        table
            .text(&*identity.operation)
            .text(&*identity.group)
            .count(identity.step)
            .count(u64::from(identity.sequence));
        table.integer(interval.start_ns).integer(interval.end_ns).count(interval.duration_ns());
        write_place(table.flag(collective.synchronizing), catalog, collective.track);
        table.end_row()?;
    }
    table.finish()
}

/// One row. What it says of completeness is about the whole trace, of which the host may be a part.
pub fn write_summary(path: &Path, host: &Track, summary: &Summary) -> Result<()> {
    let columns =
        [("host", Text), ("world_size", Int), ("origin_ns", Int), ("complete", Bool), ("dropped", Int), ("gaps", Text)];
    let mut table = Table::create(path, columns)?;
    let (world_size, origin_ns) = match host.role {
        Role::Host { world_size, origin_ns, .. } => (world_size.map(i64::from), origin_ns),
        _ => (None, None),
    };
    table.text(&*host.name).integer(world_size).integer(origin_ns).flag(summary.complete).count(summary.dropped());
    table.text(&*serde_json::to_string(&summary.gaps)?).end_row()?;
    table.finish()
}
