//! Makes the counters of kernels into rocpd's readings, which `counters_collection` shows. Kernels and counters
//! come in any order, so the counters wait, and are joined to the finished table of kernels.

use foldhash::HashMap;
use rusqlite::{Connection, params};
use tracebus_plugin_api::{Catalog, NameId, Result, Row};

use super::places::Owner;

/// How a counter names its kernel on an agent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Mark {
    Start(i64),
    Dispatch(i64),
}

struct Reading {
    owner: Owner,
    name: NameId,
    value: Option<f64>,
}

#[derive(Default)]
pub struct Counters(HashMap<(i64, Mark), Vec<Reading>>);

impl Counters {
    pub fn add(&mut self, (owner, agent): (Owner, i64), row: Row, [value, dispatch]: [Option<usize>; 2]) {
        let event = row.event();
        let mark = if event.timed {
            Some(Mark::Start(event.start_ns))
        } else {
            row.get(dispatch).integer().map(Mark::Dispatch)
        };
        let reading = Reading { owner, name: event.name, value: row.get(value).number() };
        if let Some(mark) = mark {
            self.0.entry((agent, mark)).or_default().push(reading);
        }
    }

    pub fn write(mut self, database: &Connection, suffix: &str, catalog: &Catalog) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let mut define = database.prepare(&format!(
            "INSERT INTO rocpd_info_pmc{suffix} (nid, pid, agent_id, target_arch, name, symbol, value_type)
             VALUES (?1, ?2, ?3, 'GPU', ?4, ?4, 'ABS')"
        ))?;
        let mut insert = database
            .prepare(&format!("INSERT INTO rocpd_pmc_event{suffix} (event_id, pmc_id, value) VALUES (?, ?, ?)"))?;
        let mut select =
            database.prepare("SELECT agent_id, start, dispatch_id, event_id FROM rocpd_kernel_dispatch")?;
        let (mut kernels, mut defined) = (select.query([])?, HashMap::default());
        while let Some(kernel) = kernels.next()? {
            let (agent, start_ns, dispatch, event): (i64, i64, i64, i64) = kernel.try_into()?;
            let marks = [Mark::Start(start_ns), Mark::Dispatch(dispatch)];
            for Reading { owner, name, value } in
                marks.iter().filter_map(|&mark| self.0.remove(&(agent, mark))).flatten()
            {
                let counter = match defined.get(&(agent, name)) {
                    Some(&counter) => counter,
                    None => define.insert(params![owner.node, owner.process, agent, catalog.name(name)])?,
                };
                defined.insert((agent, name), counter);
                insert.execute(params![event, counter, value])?;
            }
        }
        Ok(())
    }
}
