//! `tracebus view`.

mod server;

use std::env;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use clap::Args;
use tracebus_plugin_api::Input;

use super::convert::{self, Selection, inputs};
use crate::cli::Options;
use crate::output::{self, Progress};
use crate::profile::Profile;
use crate::text;
use server::{HOSTED_UI, Server, Site};

/// The hosted UI may connect to no other port.
const UI_PORT: u16 = 9001;
const TRACE: &str = "trace.pftrace";

#[derive(Args)]
pub struct ServeOptions {
    /// Serve the copy of the Perfetto UI in this folder, and need no internet; as view.ui in a profile
    #[arg(long, value_name = "DIR")]
    ui: Option<PathBuf>,
    /// The port on 127.0.0.1; 0 for any free one [default: 9001, or any over SSH or with a copy of the UI]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address
    #[arg(long)]
    no_open: bool,
}

pub fn run(paths: &[PathBuf], options: Options, selection: &Selection, serve: &ServeOptions) -> Result<u8> {
    let profile = Profile::load(&options)?;
    for path in paths {
        path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
    }
    let ui = serve.ui.as_ref().or(profile.ui.as_ref()).map(|folder| server::find_ui(folder)).transpose()?;
    let (is_hosted, ssh) = (ui.is_none(), env::var("SSH_CONNECTION").ok());
    let port = serve.port.unwrap_or(if is_hosted && ssh.is_none() { UI_PORT } else { 0 });
    let server = Server::bind(port).with_context(|| {
        format!("cannot listen on 127.0.0.1:{port}; end the viewer that has it, or use --ui or --port")
    })?;
    let site = Site::new(open_trace(paths, &profile, options, selection)?, ui)?;

    let port = server.port();
    let browser_port = if is_hosted && ssh.is_some() { UI_PORT } else { port };
    let own = format!("http://127.0.0.1:{browser_port}");
    let address = format!("{}/#!/viewer?url={own}{}", if is_hosted { HOSTED_UI } else { &own }, site.trace_path);
    if ssh.is_some() {
        let user = env::var("USER").map(|user| user + "@").unwrap_or_default();
        let host = nix::unistd::gethostname()?;
        let forward = format!("ssh -N -L {browser_port}:127.0.0.1:{port} {user}{}", host.display());
        text::tell(&format!("on your own machine, run this and then open the address:\n  {forward}"));
    } else if is_hosted && port != UI_PORT {
        text::tell(&format!("warning: {HOSTED_UI} may read only from port {UI_PORT}"));
    }
    text::tell(&format!("serving on 127.0.0.1:{port}; press Ctrl-C to end"));
    text::print(&format!("{address}\n"))?;
    if !serve.no_open && ssh.is_none() {
        std::thread::spawn(move || open_browser(&address));
    }
    server.serve(site).map(|()| 0)
}

fn open_browser(address: &str) {
    let program = env::var_os("BROWSER").unwrap_or_else(|| "xdg-open".into());
    let status =
        Command::new(&program).arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
    if !status.is_ok_and(|status| status.success()) {
        text::tell(&format!("{} opened no browser; open the address yourself", program.display()));
    }
}

/// The Perfetto trace of the inputs. One that is made here has no name, so it cannot outlast the command.
fn open_trace(paths: &[PathBuf], profile: &Profile, options: Options, selection: &Selection) -> Result<File> {
    let folder = tempfile::tempdir()?;
    if let ([path], true) = (paths, selection.keeps_everything()) {
        if output::find_capture(path) != *path && path.join(TRACE).is_file() {
            return Ok(File::open(path.join(TRACE))?);
        }
        if path.is_file() {
            let progress = Progress::start(0);
            let found = inputs::find(paths, profile, &progress, folder.path())?;
            // It may hold more than tracebus can read of it.
            if let Some(trace) = found.inputs.iter().find(|input| input.name == "perfetto") {
                return Ok(File::open(trace.input.plain_file()?)?);
            }
        }
    }
    let mut profile = Profile::load(&Options { formats: vec!["perfetto".to_owned()], ..options })?;
    profile.output_dir = Some(folder.path().to_owned());
    let converted = convert::convert(&profile, false, selection, None, paths)?;
    text::tell(&output::completeness(&converted.summary));
    if converted.failed {
        bail!("no trace was made to show");
    }
    output::size_warning(&converted.summary, &paths[0]).inspect(|warning| text::tell(warning));
    converted.folder.publish(&converted.summary, None)?;
    Ok(File::open(folder.path().join(TRACE))?)
}
