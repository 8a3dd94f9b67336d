//! Function tracing, patched at run time and ahead of time.

#![cfg(target_arch = "x86_64")]

mod choosing;
mod control_flow;
mod patching;
mod programs;
mod with_others;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::harness::{Run, Scratch};
use crate::support::{built, output_of};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    RunTime,
    Rewritten,
}

const MODES: [Mode; 2] = [Mode::RunTime, Mode::Rewritten];

/// Which functions to take, in terms that both modes have.
#[derive(Clone, Copy)]
enum Take {
    AtLeast(u32),
    Named(&'static str),
}

impl Mode {
    /// Records `command`, with the functions of its program traced.
    fn record(self, scratch: &Scratch, take: Take, options: &str, command: &[&str]) -> Run {
        let (setting, option) = match take {
            Take::AtLeast(count) => (format!("min_instructions={count}"), format!("--min-instructions {count}")),
            Take::Named(pattern) => (format!("include=[\"{pattern}\"]"), format!("--include {pattern}")),
        };
        if self == Mode::RunTime {
            return scratch.record(&format!("--set collectors.functions.{setting} {options}"), command);
        }
        let name = format!("./{}", Path::new(command[0]).file_name().unwrap().display());
        scratch.run(&format!("instrument {option} --output {name}"), &command[..1]).expect(0);
        scratch.record(options, &[&[name.as_str()], &command[1..]].concat())
    }
}

fn control_flow() -> String {
    built("patched_library", "libpatched.so", &["-shared", "-fPIC"]);
    built("control_flow.cpp", "control_flow", &["-rdynamic", "-Wl,-rpath,$ORIGIN"])
}

fn untraced(command: &[&str]) -> String {
    output_of(Command::new(command[0]).args(&command[1..]))
}

impl Run {
    /// The calls of each function, from SQLite.
    fn calls(&self) -> BTreeMap<String, u64> {
        let rows = self.sqlite("SELECT name, count(*) FROM regions WHERE category = 'function' GROUP BY name");
        serde_json::from_value::<Vec<_>>(rows).unwrap().into_iter().collect()
    }

    /// The functions and lock calls as Perfetto nests them, as in `f(g h?)`, with `?` for an unfinished one and
    /// ` | ` between threads.
    fn call_tree(&self) -> String {
        let rows = self.perfetto(
            "track_id, depth, name, extract_arg(arg_set_id, 'debug.unfinished') IS NOT NULL",
            "slice WHERE category = 'function' OR name = 'pthread_mutex_lock'
             ORDER BY (SELECT min(ts) FROM slice AS first WHERE first.track_id = slice.track_id), ts, depth",
        );
        let rows: Vec<(u64, usize, String, u8)> = serde_json::from_value(rows).unwrap();
        let threads = rows.chunk_by(|a, b| a.0 == b.0).map(|rows| {
            let depths = rows.iter().skip(1).map(|row| row.1).chain([rows[0].1]);
            let words = rows.iter().zip(depths).map(|((_, depth, name, unfinished), next)| {
                let after = if next > *depth { "(".to_owned() } else { ")".repeat(depth - next) + " " };
                [
                    name.trim_start_matches("t_").trim_start_matches("pthread_mutex_"),
                    ["", "?"][*unfinished as usize],
                    &after,
                ]
                .concat()
            });
            words.collect::<String>().trim_end().to_owned()
        });
        threads.collect::<Vec<_>>().join(" | ")
    }
}
