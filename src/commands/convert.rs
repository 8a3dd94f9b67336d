//! `tracebus convert`.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::bus::Bus;
use crate::capture;
use crate::cli::Options;
use crate::output::{self, Exports, Folder, Highlights, Progress};
use crate::profile::Profile;

pub fn run(options: &Options, inputs: &[PathBuf]) -> Result<u8> {
    let profile = Profile::load(options)?;
    let paths: Vec<PathBuf> = inputs.iter().map(|input| output::find_capture(input)).collect();
    let cannot_read = |path: &PathBuf| format!("cannot read {}", path.display());
    let sizes = paths.iter().map(|path| Ok(fs::metadata(path).with_context(|| cannot_read(path))?.len()));
    let progress = Progress::start(sizes.sum::<Result<u64>>()?);
    let label = inputs[0].file_stem().unwrap_or_default().to_string_lossy();
    let folder = Folder::claim(profile.output_dir.as_deref(), &label, options.force)?;

    let mut bus = Bus::default();
    let highlights = bus.tap(Highlights::default());
    let copy = folder.stage("capture")?.join(capture::FILE_NAME);
    // A single capture is its own copy.
    let writer = if matches!(&paths[..], [only] if fs::canonicalize(only).and_then(|it| fs::hard_link(it, &copy)).is_ok())
    {
        None
    } else {
        Some(bus.tap(capture::Writer::start(File::create_new(&copy)?)?))
    };
    let Exports { summary, failed } = output::export(bus, &profile, &folder, |sink| {
        paths.iter().try_for_each(|path| {
            let read =
                File::open(path).map_err(Into::into).and_then(|file| capture::read(progress.watch(file), path, sink));
            read.with_context(|| cannot_read(path))
        })
    })?;
    writer.map(|writer| writer.into_inner().finish()).transpose().context("cannot write the capture")?;
    drop(progress);
    output::conclude(folder, &summary, None, &highlights.into_inner())?;
    Ok(u8::from(failed || (options.strict && !summary.complete)))
}
