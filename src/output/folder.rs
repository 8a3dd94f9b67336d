//! The output folder. Files are written in a hidden folder inside it, and moved up once they are whole.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tracebus_plugin_api::Summary;

use crate::{capture, procfs};

const SUMMARY: &str = "summary.json";
const STAGING: &str = ".tracebus-unfinished";
/// Names the process that is writing. File locks would do, but cluster file systems often lack them.
const OWNER: &str = "owner";
const SCRATCH: &str = "scratch";
/// In plain sight, since it is what a killed recorder leaves.
pub const UNFINISHED_CAPTURE: &str = "capture.tbus.partial";

#[derive(Serialize, Deserialize)]
struct SummaryFile {
    #[serde(flatten)]
    summary: Summary,
    /// The status that the recorded program ended with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    exit_status: Option<u8>,
    /// What `--force` may remove.
    files: Vec<PathBuf>,
}

pub struct Folder {
    path: PathBuf,
    /// Folders that this run made, innermost first.
    made: Vec<PathBuf>,
    /// The files of an earlier run, which stay until this one has something to replace them with.
    earlier: Vec<PathBuf>,
    /// Other folders, whose earlier runs go at the same time.
    replaced: Vec<Folder>,
}

/// The capture that a path stands for: that in an output folder, or the unfinished one in its place. Any other
/// path stands for itself.
pub fn find_capture(path: &Path) -> PathBuf {
    let named = if path.is_dir() { path.join(capture::FILE_NAME) } else { path.to_owned() };
    let unfinished = named.ends_with(capture::FILE_NAME).then(|| named.with_file_name(UNFINISHED_CAPTURE));
    [named].into_iter().chain(unfinished).find(|path| path.exists()).unwrap_or_else(|| path.to_owned())
}

/// The link in an output folder to the control socket of the recording that is writing it.
pub fn control_link(folder: &Path) -> PathBuf {
    folder.join(STAGING).join("control")
}

impl Folder {
    /// Takes `path`, or a new folder named after `label`, for this run alone.
    pub fn claim(path: Option<&Path>, label: &str, force: bool) -> Result<Self> {
        let wanted = path.map_or_else(|| default_path(label), Path::to_owned);
        let cannot = || format!("cannot write to {}; choose another folder with -o", wanted.display());
        let mut made: Vec<_> =
            wanted.ancestors().take_while(|it| *it != Path::new("") && !it.exists()).map(Path::to_owned).collect();
        let path = if path.is_some() {
            fs::create_dir_all(&wanted).map(|()| wanted.clone())
        } else {
            create_numbered(&wanted)
        };
        let path = path.with_context(cannot)?;
        if path != wanted {
            made = vec![path.clone()];
        }
        let owner = fs::read_to_string(path.join(STAGING).join(OWNER)).unwrap_or_default();
        if let Some(pid) = owner.split(' ').next().and_then(|pid| pid.parse().ok()) {
            let in_use = procfs::identity(pid).is_some_and(|running| running == owner);
            ensure!(
                !in_use,
                "tracebus (pid {pid}) is still writing to {}; choose another folder with -o",
                path.display()
            );
        }
        let earlier = earlier_files(&path)?;
        let taken =
            || format!("{} holds an earlier run; add --force to replace it, or choose another folder", path.display());
        ensure!(force || earlier.is_empty(), taken());
        if force {
            _ = fs::remove_dir_all(path.join(STAGING));
        }
        // Only one of several recorders can make this folder.
        match fs::create_dir(path.join(STAGING)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(taken()),
            result => result.with_context(cannot)?,
        }
        let (folder, owner) =
            (Folder { path, made, earlier, replaced: Vec::new() }, procfs::identity(std::process::id() as i32));
        fs::write(folder.path.join(STAGING).join(OWNER), owner.unwrap_or_default()).with_context(cannot)?;
        Ok(folder)
    }

    pub fn also_replace(&mut self, other: Folder) {
        self.replaced.push(other);
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A new empty folder whose contents [`Folder::publish`] moves into place.
    pub fn stage(&self, name: &str) -> Result<PathBuf> {
        let stage = self.path.join(STAGING).join(name);
        fs::create_dir_all(&stage).with_context(|| format!("cannot write to {}", self.path.display()))?;
        Ok(stage)
    }

    /// A folder for temporary files, on the file system that the user chose for large ones.
    pub fn scratch(&self) -> Result<PathBuf> {
        self.stage(SCRATCH)
    }

    /// A capture for a recording. It stays hidden until [`Folder::reveal_capture`].
    pub fn create_capture(&self) -> Result<File> {
        File::create_new(self.path.join(STAGING).join(UNFINISHED_CAPTURE))
            .with_context(|| format!("cannot write to {}", self.path.display()))
    }

    /// The program has started, so the earlier run makes way, and the folder leads to the recorder's socket.
    pub fn reveal_capture(&mut self, control: &Path) -> Result<()> {
        // Some file systems have no links. That costs only `tracebus control`.
        _ = std::os::unix::fs::symlink(control, control_link(&self.path));
        self.remove_earlier()?;
        Ok(fs::rename(self.path.join(STAGING).join(UNFINISHED_CAPTURE), self.path.join(UNFINISHED_CAPTURE))?)
    }

    /// Gives the capture its final name.
    pub fn finish_capture(&self) -> Result<()> {
        Ok(fs::rename(self.path.join(UNFINISHED_CAPTURE), self.path.join(capture::FILE_NAME))?)
    }

    /// Moves everything staged into place, the summary last. Returns the files of the run.
    pub fn publish(mut self, summary: &Summary, exit_status: Option<u8>) -> Result<Vec<PathBuf>> {
        let staging = self.path.join(STAGING);
        _ = fs::remove_dir_all(staging.join(SCRATCH));
        let mut moves = Vec::new();
        for entry in walkdir::WalkDir::new(&staging).min_depth(2).sort_by_file_name() {
            let entry = entry?;
            if !entry.file_type().is_dir() {
                let name: PathBuf = entry.path().strip_prefix(&staging)?.components().skip(1).collect();
                let target = self.path.join(&name);
                let free =
                    (!target.exists() || self.earlier.contains(&name)) && moves.iter().all(|(_, other)| *other != name);
                ensure!(
                    free,
                    "{} is in the way, and is not from an earlier run; move it, then convert the capture",
                    target.display()
                );
                moves.push((entry.into_path(), name));
            }
        }
        self.remove_earlier()?;
        let mut files: Vec<PathBuf> = moves.iter().map(|(_, name)| name.clone()).collect();
        files.extend(
            [capture::FILE_NAME, UNFINISHED_CAPTURE]
                .map(PathBuf::from)
                .into_iter()
                .filter(|name| self.path.join(name).exists()),
        );
        files.push(SUMMARY.into());
        let contents = SummaryFile { summary: summary.clone(), exit_status, files };
        fs::write(staging.join(SUMMARY), serde_json::to_string_pretty(&contents)? + "\n")
            .with_context(|| format!("cannot write {}", self.path.join(SUMMARY).display()))?;
        for (from, name) in moves.into_iter().chain([(staging.join(SUMMARY), SUMMARY.into())]) {
            let target = self.path.join(name);
            target
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::rename(from, &target))
                .with_context(|| format!("cannot write {}", target.display()))?;
        }
        Ok(contents.files)
    }

    fn remove_earlier(&mut self) -> Result<()> {
        for mut other in std::mem::take(&mut self.replaced) {
            other.remove_earlier()?;
            // So that it goes too, if that leaves it empty.
            other.made = vec![other.path.clone()];
        }
        for name in std::mem::take(&mut self.earlier) {
            let path = self.path.join(&name);
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            // Folders that this leaves empty.
            name.ancestors()
                .skip(1)
                .filter(|it| *it != Path::new(""))
                .for_each(|it| _ = fs::remove_dir(self.path.join(it)));
        }
        Ok(())
    }
}

impl Drop for Folder {
    /// A run that failed leaves nothing that could pass for a result.
    fn drop(&mut self) {
        _ = fs::remove_dir_all(self.path.join(STAGING));
        self.made.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

fn default_path(label: &str) -> PathBuf {
    let time =
        humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':', 'Z'], "").replace('T', "-");
    let label: String =
        label.chars().take(64).map(|c| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' }).collect();
    Path::new("tracebus-out").join(format!("{label}-{time}"))
}

fn create_numbered(wanted: &Path) -> std::io::Result<PathBuf> {
    wanted.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut path = wanted.to_owned();
    for number in 2.. {
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                path = format!("{}-{number}", wanted.display()).into()
            }
            result => return result.map(|()| path),
        }
    }
    Ok(path)
}

/// The files in `folder` that an earlier run wrote.
fn earlier_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files: Vec<PathBuf> = [capture::FILE_NAME, UNFINISHED_CAPTURE, SUMMARY].map(PathBuf::from).into();
    // A run that was killed while it moved its files has its summary still staged.
    for summary in [folder.join(SUMMARY), folder.join(STAGING).join(SUMMARY)].iter().filter(|path| path.exists()) {
        match serde_json::from_slice::<SummaryFile>(&fs::read(summary)?) {
            Ok(earlier) => files.extend(earlier.files),
            Err(_) if summary.starts_with(folder.join(STAGING)) => {}
            Err(_) => bail!("{} was not written by tracebus; choose another folder", summary.display()),
        }
    }
    files.sort();
    files.dedup();
    let real_folder = folder.canonicalize()?;
    files.retain(|name| {
        let path = folder.join(name);
        let inside = path.parent().and_then(|it| it.canonicalize().ok()).is_some_and(|it| it.starts_with(&real_folder));
        inside && name.components().all(|part| matches!(part, Component::Normal(_))) && path.is_file()
    });
    Ok(files)
}
