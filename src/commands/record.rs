//! `tracebus record`: writes the capture while the program runs, then exports it as `convert` would. So no
//! exporter can stall the program, and a killed run can still be exported.

use std::ffi::OsString;
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use tracebus_plugin_api::Summary;

use crate::bus::Bus;
use crate::capture::Limits;
use crate::cli::Options;
use crate::output::{self, Folder, Highlights, Progress};
use crate::profile::Profile;
use crate::recorder::{self, CannotRun, Signals};
use crate::sys::Inherited;
use crate::{capture, launcher, text};

pub const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn run(options: &Options, command: &[OsString], inherited: Inherited) -> Result<u8> {
    // Before any thread starts, so that all of them inherit the blocked signals.
    let mut signals = Signals::take_over()?;
    let profile = Profile::load(options)?;
    let label = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy();
    let place = launcher::place().filter(|place| place.world_size != Some(1) && !profile.output_differs_by_rank);
    let mut folder = match (profile.output_dir.as_deref(), place) {
        (Some(job), Some(place)) => output::claim_rank_folder(job, place, options.force)?,
        (path, _) => Folder::claim(path, &label, options.force)?,
    };

    let mut bus = Bus::default();
    let limits =
        profile.capture.keep.map(|keep| Limits { time_ns: keep.ns, bytes: profile.capture.keep_size.as_u64() });
    let writer = capture::Writer::start_holding(folder.create_capture()?, limits)?;
    let (remote, writer) = (writer.remote(), bus.tap(writer));
    let highlights = bus.tap(Highlights::default());
    let started = |control: &Path| folder.reveal_capture(control);
    let recorded = bus.run(|sink| recorder::record(&profile, command, inherited, &mut signals, sink, remote, started));
    let written = writer.into_inner().finish();
    let (status, catalog) = match recorded.map_err(anyhow::Error::downcast::<CannotRun>) {
        Ok(recorded) => recorded,
        Err(Ok(CannotRun(error))) => {
            text::tell(&format!("error: cannot run {}: {error}", command[0].display()));
            return Ok(if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN });
        }
        Err(Err(error)) => return Err(error),
    };
    signals.hand_back(inherited)?;

    let mut summary = Summary::of(&catalog);
    drop(catalog);
    if written.is_ok() {
        folder.finish_capture()?;
    }
    if !profile.exporters.is_empty() || written.is_err() || limits.is_some() {
        match export_capture(&profile, &folder) {
            Ok(exported) => summary = exported,
            Err(error) => summary.add_gap(output::failure("export", &error)),
        }
    }
    if let Err(error) = written.as_ref() {
        let error = anyhow::anyhow!("writing stopped early, and what came before was kept: {error:#}");
        summary.add_gap(output::failure("capture", &error));
    }
    output::conclude(folder, &summary, Some(status), &highlights.into_inner())?;
    let failed = written.is_err() || (options.strict && !summary.complete);
    Ok(if failed && status == 0 { OWN_FAILURE } else { status })
}

fn export_capture(profile: &Profile, folder: &Folder) -> Result<Summary> {
    let path = output::find_capture(folder.path());
    let file = File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let progress = Progress::start(file.metadata()?.len());
    Ok(output::export(Bus::default(), profile, folder, "", |sink| capture::read(progress.watch(file), &path, sink))?
        .into_summary())
}
