//! The program's command, with the environment that brings the agent into it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tracebus_agent::clock::Clock;
use tracebus_agent::protocol::{AGENT_FILE_PREFIX, CHUNK_BYTES, variables};
use tracebus_plugin_api::Launch;

use super::agent_file;
use super::inbox::Inbox;
use crate::profile::{Capture, OnFull};

pub fn command(words: &[OsString], launch: &Launch, capture: &Capture, inbox: &Inbox, clock: Clock) -> Result<Command> {
    let agent = agent_file::install(launch.intercept_locks)?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    // Under another tracebus, the innermost one records.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"TRACEBUS_AGENT_")) {
        command.env_remove(name);
    }
    for variable in &launch.agent_variables {
        let others = env::var_os(variable.name).filter(|_| variable.list).unwrap_or_default();
        command.env(variable.name, prepend(vec![agent.clone()], &others));
    }
    let plugins = launch.preload.iter().map(|library| agent_file::preloadable(library, &agent));
    let preloads = [Ok(agent.clone())].into_iter().chain(plugins).collect::<Result<_>>()?;
    command.env("LD_PRELOAD", prepend(preloads, &env::var_os("LD_PRELOAD").unwrap_or_default()));
    // AddressSanitizer refuses to start unless it is the first library.
    let mut asan_options = OsString::from("verify_asan_link_order=0");
    asan_options.extend(env::var_os("ASAN_OPTIONS").iter().flat_map(|theirs| [OsStr::new(":"), theirs]));
    command.env("ASAN_OPTIONS", asan_options);
    let settings: [(_, OsString); 4] = [
        (variables::SOCKET, inbox.path().into()),
        (variables::CLOCK, if clock == Clock::Tsc { "tsc" } else { "boottime" }.into()),
        (variables::ON_FULL, if capture.on_full == OnFull::Drop { "drop" } else { "wait" }.into()),
        (variables::BACKLOG_CHUNKS, (capture.buffer.as_u64() / CHUNK_BYTES as u64).to_string().into()),
    ];
    command.envs(settings.map(|(name, value)| (variables::name(name), value))).envs(launch.environment.clone());
    Ok(command)
}

fn prepend(ours: Vec<PathBuf>, list: &OsStr) -> OsString {
    let is_agent =
        |entry: &Path| entry.file_name().is_some_and(|name| name.as_bytes().starts_with(AGENT_FILE_PREFIX.as_bytes()));
    let others = env::split_paths(list).filter(|entry| entry != Path::new("") && !is_agent(entry));
    ours.into_iter().chain(others).map(PathBuf::into_os_string).collect::<Vec<_>>().join(OsStr::new(":"))
}
