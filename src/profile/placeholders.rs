//! `%name%` in the output folder, as rocprofv3 and Nsight Systems spell it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::launcher;
use crate::text::suggest;

const NAMES: [&str; 6] = ["pid", "hostname", "rank", "job", "env{NAME}", "q{NAME}"];

/// Whether the pattern already gives each rank a folder of its own.
pub fn differs_by_rank(pattern: &Path) -> bool {
    let pattern = pattern.to_string_lossy();
    let mut variables = pattern.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
    pattern.contains("%rank%") || pattern.contains("%pid%") || variables.any(launcher::is_rank_variable)
}

/// The name of the innermost folder that all ranks share.
pub fn job_folder(pattern: &Path) -> Option<OsString> {
    let is_shared = |folder: &&Path| !differs_by_rank(folder) && !folder.to_string_lossy().contains("%hostname%");
    expand(pattern.ancestors().find(is_shared)?).ok()?.file_name().map(OsString::from)
}

/// A message, and the next step.
pub struct Fault(pub String, pub String);

pub fn expand(pattern: &Path) -> Result<PathBuf, Fault> {
    let Some(mut rest) = pattern.to_str() else { return Ok(pattern.to_owned()) };
    let mut expanded = OsString::new();
    while let Some((before, after)) = rest.split_once('%') {
        expanded.push(before);
        let name;
        (name, rest) = match after.find('}').filter(|_| after.starts_with("q{") || after.starts_with("env{")) {
            // Nsight Systems writes %q{NAME} with no closing sign.
            Some(end) => {
                let (name, rest) = after.split_at(end + 1);
                (name, rest.strip_prefix('%').unwrap_or(rest))
            }
            None => after
                .split_once('%')
                .ok_or_else(|| Fault("a % is not closed".into(), "write %% for the sign itself".into()))?,
        };
        expanded.push(value(name)?);
    }
    expanded.push(rest);
    Ok(expanded.into())
}

fn value(name: &str) -> Result<OsString, Fault> {
    if let Some(variable) =
        name.strip_prefix("env{").or(name.strip_prefix("q{")).and_then(|rest| rest.strip_suffix('}'))
    {
        // An empty value could turn a relative path into one at the root.
        let value = env::var_os(variable).filter(|value| !value.is_empty());
        return value
            .ok_or_else(|| Fault(format!("the variable {variable} is not set"), "set it, or remove it here".into()));
    }
    Ok(match name {
        "" => "%".into(),
        "pid" => std::process::id().to_string().into(),
        "hostname" => nix::unistd::gethostname().unwrap_or_default(),
        "rank" => launcher::place().map_or(0, |place| place.rank).to_string().into(),
        "job" => launcher::job(),
        _ => return Err(Fault(format!("%{name}% is not a placeholder"), suggest(name, NAMES))),
    })
}
