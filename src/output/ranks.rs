//! One output folder for a whole job. Each rank writes only to its own subfolder, so none waits for another.

use std::path::Path;

use anyhow::{Result, ensure};
use tracebus_plugin_api::rank_in_name;

use super::{Folder, find_capture};
use crate::launcher::Place;

pub fn claim_rank_folder(job: &Path, place: Place, force: bool) -> Result<Folder> {
    // A capture in the job's folder would stand for the whole folder, and hide the ranks.
    let is_taken = find_capture(job) != job;
    ensure!(
        force || !is_taken,
        "{} holds an earlier run; add --force to replace it, or choose another folder",
        job.display()
    );
    let mut folder = Folder::claim(Some(&job.join(format!("rank-{}", place.rank))), "", force)?;
    if force && place.rank == 0 {
        // No rank of this job replaces these, and they would pass for a part of it.
        let is_beyond = |name: &str| {
            let rank = rank_in_name(name).filter(|rank| name == format!("rank-{rank}"));
            rank.zip(place.world_size).is_some_and(|(rank, size)| rank >= size)
        };
        let entries = job.read_dir()?.flatten().filter(|entry| entry.file_name().to_str().is_some_and(is_beyond));
        for stale in entries.map(|entry| entry.path()).filter(|path| path.is_dir()).chain(is_taken.then(|| job.into()))
        {
            folder.also_replace(Folder::claim(Some(&stale), "", true)?);
        }
    }
    Ok(folder)
}
