//! Serves one trace, and perhaps a copy of the Perfetto UI, on loopback.
//!
//! Other users of the machine can reach loopback, so the trace's path holds a secret. So can any page in the user's
//! browser, so a request must come from the UI's origin, and name loopback as its host.

use std::fs::File;
use std::io::Read;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tiny_http::{Header, Method, Request, Response, ResponseBox};

pub const HOSTED_UI: &str = "https://ui.perfetto.dev";

const CONTENT_TYPES: [(&str, &str); 7] = [
    ("html", "text/html"),
    ("js", "text/javascript"),
    ("css", "text/css"),
    ("wasm", "application/wasm"),
    ("json", "application/json"),
    ("svg", "image/svg+xml"),
    ("png", "image/png"),
];

pub struct Site {
    /// It may have no name any more.
    trace: File,
    pub trace_path: String,
    /// With its links resolved.
    ui: Option<PathBuf>,
}

pub struct Server(tiny_http::Server);

impl Server {
    pub fn bind(port: u16) -> Result<Self> {
        tiny_http::Server::http((Ipv4Addr::LOCALHOST, port)).map(Server).map_err(|error| anyhow!(error))
    }

    pub fn port(&self) -> u16 {
        self.0.server_addr().to_ip().map_or(0, |address| address.port())
    }

    pub fn serve(&self, site: Site) -> Result<()> {
        let site = Arc::new(site);
        loop {
            let (request, site) = (self.0.recv()?, site.clone());
            // A large trace must not hold up the files of the UI.
            std::thread::Builder::new().spawn(move || {
                let response = site.answer(&request).unwrap_or_else(|status| Response::empty(status).boxed());
                // With its length, the UI shows how much of the trace has come.
                _ = request.respond(response.with_chunked_threshold(usize::MAX));
            })?;
        }
    }
}

pub fn find_ui(folder: &Path) -> Result<PathBuf> {
    ensure!(
        folder.join("index.html").is_file(),
        "{} has no index.html; name the folder of a build of the Perfetto UI",
        folder.display()
    );
    Ok(folder.canonicalize()?)
}

fn header(name: &str, value: &str) -> Header {
    Header::from_bytes(name, value).expect("headers are ASCII")
}

impl Site {
    pub fn new(trace: File, ui: Option<PathBuf>) -> Result<Self> {
        let mut secret = [0; 16];
        File::open("/dev/urandom").and_then(|mut it| it.read_exact(&mut secret)).context("cannot read /dev/urandom")?;
        Ok(Site { trace, trace_path: format!("/{:032x}/trace.pftrace", u128::from_ne_bytes(secret)), ui })
    }

    /// The error is a status.
    fn answer(&self, request: &Request) -> Result<ResponseBox, u16> {
        let field = |name| request.headers().iter().find(|it| it.field.equiv(name)).map(|it| it.value.as_str());
        // Its port is not checked: a forwarded one may differ from ours.
        let is_loopback = |host: &&str| matches!(host.split(':').next(), Some("127.0.0.1" | "localhost"));
        let host = field("Host").filter(is_loopback).ok_or(403u16)?;
        let origin = if self.ui.is_some() { format!("http://{host}") } else { HOSTED_UI.to_owned() };
        if field("Origin").is_some_and(|theirs| theirs != origin) {
            return Err(403);
        }
        let path = request.url().split('?').next().unwrap_or_default();
        let file = if path == self.trace_path {
            // Each request needs a position of its own in the file.
            PathBuf::from(format!("/proc/self/fd/{}", self.trace.as_raw_fd()))
        } else {
            self.ui_file(path).ok_or(404u16)?
        };
        let response = match request.method() {
            Method::Get | Method::Head => Response::from_file(File::open(&file).map_err(|_| 404u16)?).boxed(),
            // Chrome asks before a public page may read from loopback.
            Method::Options => {
                Response::empty(204).with_header(header("Access-Control-Allow-Private-Network", "true")).boxed()
            }
            _ => return Err(405),
        };
        let known = CONTENT_TYPES.iter().find(|(ending, _)| file.extension().is_some_and(|own| own == *ending));
        Ok(response
            .with_header(header("Content-Type", known.map_or("application/octet-stream", |(_, name)| name)))
            .with_header(header("X-Content-Type-Options", "nosniff"))
            .with_header(header("Access-Control-Allow-Origin", &origin)))
    }

    fn ui_file(&self, path: &str) -> Option<PathBuf> {
        let (ui, name) = (self.ui.as_ref()?, path.strip_prefix('/').filter(|_| !path.contains("/."))?);
        let file = ui.join(if name.is_empty() { "index.html" } else { name }).canonicalize().ok()?;
        (file.starts_with(ui) && file.is_file()).then_some(file)
    }
}
