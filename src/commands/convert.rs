//! `tracebus convert`.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};
use tracebus_plugin_api::{Input, contain};

use crate::bus::Bus;
use crate::capture;
use crate::cli::Options;
use crate::input::PathInput;
use crate::output::{self, Exports, Folder, Highlights, Progress};
use crate::profile::Profile;

pub fn run(options: &Options, paths: &[PathBuf]) -> Result<u8> {
    let profile = Profile::load(options)?;
    let label = paths[0].file_stem().unwrap_or_default().to_string_lossy();
    let folder = Folder::claim(profile.output_dir.as_deref(), &label, options.force)?;
    let paths: Vec<PathBuf> = paths.iter().map(|path| output::find_capture(path)).collect();
    let progress = Progress::start(paths.iter().filter_map(|path| path.metadata().ok()).map(|it| it.len()).sum());
    let scratch = folder.stage("scratch")?;
    let mut inputs = Vec::new();
    for path in &paths {
        let recognized = PathInput::new(path, &progress, &scratch).and_then(|input| {
            let source = profile.sources.iter().find(|(_, source)| source.recognizes(&input));
            let names = || profile.sources.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
            Ok((source.with_context(|| format!("its content is in none of the formats {}", names()))?, input))
        });
        inputs.push(recognized.with_context(|| format!("cannot read {}", path.display()))?);
    }

    let mut bus = Bus::default();
    let highlights = bus.tap(Highlights::default());
    let copy = folder.stage("capture")?.join(capture::FILE_NAME);
    // A single capture is its own copy.
    let linked = matches!(&inputs[..], [((name, _), input)] if name == capture::SOURCE && !input.is_compressed()
        && fs::canonicalize(input.path()).and_then(|path| fs::hard_link(path, &copy)).is_ok());
    let writer = if linked { None } else { Some(bus.tap(capture::Writer::start(File::create_new(&copy)?)?)) };
    let Exports { summary, failed } = output::export(bus, &profile, &folder, |sink| {
        inputs.into_iter().try_for_each(|((name, source), input)| {
            sink.speak_for(name);
            contain(|| source.read(&input, sink)).with_context(|| format!("cannot read {}", input.path().display()))
        })
    })?;
    writer.map(|writer| writer.into_inner().finish()).transpose().context("cannot write the capture")?;
    drop(progress);
    output::conclude(folder, &summary, None, &highlights.into_inner())?;
    Ok(u8::from(failed || (options.strict && !summary.complete)))
}
