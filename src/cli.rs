//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use regex_lite::Regex;

use crate::commands::{self, convert::Selection, diff::DiffOptions, record::OWN_FAILURE, view::ServeOptions};
use crate::recorder::control::{self, Order};
use crate::views::ViewOptions;
use crate::{output, sys, text};

/// Records an unmodified CPU or GPU program into Perfetto, SQLite and CSV.
#[derive(Parser)]
#[command(name = "tracebus", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program and record it
    Record {
        #[command(flatten)]
        options: Options,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Convert captures and other tools' traces, and merge or cut them
    Convert {
        /// Files or folders in any format of `tracebus list sources`; several are merged
        #[arg(required = true, value_name = "INPUT")]
        inputs: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        selection: Selection,
        /// Split the exports by time into folders part-1, part-2 and so on, of about this many events each
        #[arg(long, value_name = "EVENTS", value_parser = clap::value_parser!(u64).range(1..))]
        split: Option<u64>,
    },
    /// Answer a question about a trace, in the terminal
    Report {
        /// Files or folders in any format of `tracebus list sources`
        #[arg(required = true, value_name = "INPUT")]
        inputs: Vec<PathBuf>,
        #[command(flatten)]
        view: ViewOptions,
        #[command(flatten)]
        reading: Reading,
    },
    /// Compare two runs by kernel, range and lock
    Diff {
        #[command(flatten)]
        diff: DiffOptions,
        #[command(flatten)]
        reading: Reading,
    },
    /// Open a trace in the Perfetto UI
    View {
        /// Files or folders in any format of `tracebus list sources`; several are merged
        #[arg(required = true, value_name = "INPUT")]
        inputs: Vec<PathBuf>,
        #[command(flatten)]
        serve: ServeOptions,
        #[command(flatten)]
        reading: Reading,
        #[command(flatten)]
        selection: Selection,
    },
    /// Show plugins with their settings, and the built-in profiles
    List {
        topic: Option<Topic>,
        /// Include the plugins that this profile loads
        #[arg(long, default_value = "default", value_name = "NAME|FILE")]
        profile: String,
    },
    /// Check a rocpd database against rule files
    Validate {
        /// A database, or an output folder that holds trace.db
        #[arg(value_name = "DB")]
        database: PathBuf,
        /// Rule files in JSON
        #[arg(long, short, required = true, num_args = 1.., value_name = "FILE")]
        rules: Vec<PathBuf>,
    },
    /// Open or end a window of a running recording, or dump its flight recorder
    Control {
        /// The recording's output folder
        #[arg(value_name = "DIR")]
        folder: PathBuf,
        order: Order,
    },
    /// Write a copy of an executable whose functions `record` traces
    Instrument(commands::instrument::Request),
    /// Say what this machine can record, and the remedy for what it cannot
    Doctor,
    /// Print a script that completes the command line in a shell
    Completions { shell: clap_complete::Shell },
}

/// What `record` and `convert` share.
#[derive(Args, Default)]
pub struct Options {
    /// A built-in profile or a TOML file
    #[arg(long, default_value = "default", value_name = "NAME|FILE")]
    pub profile: String,
    /// Override one setting of the profile, such as collectors.locks.mode=all
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// The exporters to run, such as perfetto,sqlite,csv; or none, for the capture alone
    #[arg(long = "format", value_delimiter = ',', value_name = "LIST")]
    pub formats: Vec<String>,
    /// The output folder [default: a new one under tracebus-out/]
    #[arg(long, short, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Replace an earlier run in the output folder
    #[arg(long)]
    pub force: bool,
    /// Fail if the trace is incomplete
    #[arg(long)]
    pub strict: bool,
    #[command(flatten)]
    pub markers: MarkerOptions,
}

/// What the commands share that write no output folder.
#[derive(Args)]
struct Reading {
    /// A built-in profile or a TOML file
    #[arg(long, default_value = "default", value_name = "NAME|FILE")]
    profile: String,
    /// Override one setting of the profile, such as sources.NAME.KEY=VALUE
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    #[command(flatten)]
    markers: MarkerOptions,
}

impl From<Reading> for Options {
    fn from(Reading { profile, settings, markers }: Reading) -> Self {
        Options { profile, settings, markers, ..Options::default() }
    }
}

#[derive(Args, Default)]
pub struct MarkerOptions {
    /// The name of the ranges that are steps; a number may follow it, and a final * stands for any ending
    /// [default: ProfilerStep]
    #[arg(long, value_name = "NAME")]
    pub step_marker: Option<String>,
    /// A regular expression for the ranges that are collectives [default: those of MPI]
    #[arg(long, value_name = "REGEX")]
    pub collective_marker: Option<Regex>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Topic {
    Collectors,
    Sources,
    Exporters,
    Profiles,
    /// The hardware counters of this machine's GPUs
    Counters,
    /// The JSON Schema of profiles
    Schema,
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    // A status of 1 or 2 from `record` would pass for the program's.
    let recording = std::env::args_os().nth(1).is_some_and(|word| word == "record");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            _ = error.print();
            return ExitCode::from(if recording && error.use_stderr() { OWN_FAILURE } else { error.exit_code() as u8 });
        }
    };
    let inherited = sys::prepare_process();
    let status = match cli.command {
        Command::Record { options, command } => commands::record::run(&options, &command, inherited),
        Command::Convert { inputs, options, selection, split } => {
            commands::convert::run(&options, &selection, split, &inputs)
        }
        Command::Report { inputs, view, reading } => commands::report::run(&inputs, &reading.into(), &view),
        Command::Diff { diff, reading } => commands::diff::run(&diff, &reading.into()),
        Command::View { inputs, serve, reading, selection } => {
            commands::view::run(&inputs, reading.into(), &selection, &serve)
        }
        Command::List { topic, profile } => commands::list::run(topic, &profile),
        Command::Control { folder, order } => control::send(&output::control_link(&folder), order)
            .map(|()| 0)
            .with_context(|| format!("cannot control {}", folder.display())),
        Command::Instrument(request) => commands::instrument::run(&request),
        Command::Doctor => commands::doctor::run(),
        Command::Completions { shell } => completions(shell),
        Command::Validate { database, rules } => commands::validate::run(&database, &rules),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        text::tell(&format!("error: {error:#}"));
        if recording { OWN_FAILURE } else { 1 }
    }))
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tracebus", &mut script);
    text::print(&String::from_utf8(script)?).map(|()| 0)
}
