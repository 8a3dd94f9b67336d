//! `tracebus instrument`: writes a copy of an executable whose functions are patched already.

use std::fmt::Write;
use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tracebus_collectors::functions::{self, Choice, DEFAULT_MIN_INSTRUCTIONS};

use crate::text;

#[derive(Args)]
pub struct Request {
    /// A dynamically linked x86-64 executable with symbols
    #[arg(value_name = "EXE")]
    executable: PathBuf,
    /// The executable to write
    #[arg(long, short, value_name = "OUT")]
    output: PathBuf,
    /// Without --include, take the functions that have at least this many instructions
    #[arg(long, default_value_t = DEFAULT_MIN_INSTRUCTIONS, value_name = "N")]
    min_instructions: u32,
    /// Take only the functions whose names fit, at any size; `*` is any text
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// Never take the functions whose names fit
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
}

pub fn run(request: &Request) -> Result<u8> {
    let Request { executable, output, .. } = request;
    let original = executable.metadata().with_context(|| format!("cannot read {}", executable.display()))?;
    if let Ok(earlier) = output.metadata() {
        let is_original = (earlier.dev(), earlier.ino()) == (original.dev(), original.ino());
        ensure!(earlier.is_file() && !is_original, "will not replace {}; name a new file", output.display());
    }
    let cannot_write = || format!("cannot write {}", output.display());
    // Like a linker's output, whatever set-user-ID bit the original has.
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(original.mode() & 0o777 | 0o700))
        .tempfile_in(output.parent().unwrap_or(Path::new(".")))
        .with_context(cannot_write)?;
    let choice = Choice::new(&request.include, &request.exclude, request.min_instructions);
    let plan = functions::instrument(executable, &choice, file.as_file_mut())
        .with_context(|| format!("cannot instrument {}", executable.display()))?;
    file.persist(output).with_context(cannot_write)?;

    let mut report = String::new();
    for skipped in &plan.skipped {
        writeln!(report, "skipped {}: {}", text::printable(&skipped.name), skipped.reason)?;
    }
    let (traced, known, skipped) = (plan.functions.len(), plan.known, plan.skipped.len());
    let name = text::printable(&output.display().to_string());
    writeln!(report, "{name}: {traced} of {known} functions instrumented, {skipped} skipped")?;
    text::print(&report)?;
    for pattern in request.include.iter().filter(|pattern| !plan.fitting.contains(*pattern)) {
        text::tell(&format!("note: no function fits `{pattern}`"));
    }
    if traced == 0 && request.include.is_empty() {
        text::tell("note: nothing will be traced; lower --min-instructions, or use --include");
    }
    Ok(0)
}
