//! Opens a plugin, checks its tables, and makes the calls into it.

#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};
use serde_json::Value as Json;
use tracebus_abi as abi;
use tracebus_agent::plugins::{Host, Outlet};
use tracebus_plugin_api::SettingsError;

use super::settings::Setting;

const MAX_COLLECTORS: u32 = 64;

/// One collector of a library that stays loaded.
#[derive(Clone)]
pub struct Loaded {
    pub name: String,
    pub path: PathBuf,
    pub(super) index: u32,
    pub(super) description: String,
    pub(super) in_program: bool,
    pub(super) poll_period_ns: i64,
    pub(super) settings: Vec<Setting>,
    pub(super) own_schema: Option<Json>,
    table: &'static abi::Collector,
}

unsafe fn text(text: abi::Text) -> Option<String> {
    // SAFETY: the header makes it null or a C string.
    (!text.is_null()).then(|| String::from_utf8_lossy(unsafe { abi::bytes(text) }).into_owned())
}

pub fn open(path: &Path) -> Result<Vec<Loaded>> {
    let path = path.canonicalize()?;
    // SAFETY: the profile that names the library vouches for it. Binding is lazy, since a collector for the
    // program may call functions that only the program has. The library is never closed.
    let entry = unsafe {
        let library = Box::leak(Box::new(Library::open(Some(&path), RTLD_LAZY | RTLD_LOCAL)?));
        *library
            .get::<abi::Entry>(abi::ENTRY_SYMBOL)
            .ok()
            .context("it does not export tracebus_plugin; in Rust, add export_plugin!()")?
    };
    let mut found = Vec::new();
    for index in 0..MAX_COLLECTORS {
        // SAFETY: the symbol has the signature in the header.
        match unsafe { entry(index) } {
            table if table.is_null() => break,
            // SAFETY: as above.
            table => found.push(unsafe { read(table, &path, index) }?),
        }
    }
    ensure!(!found.is_empty(), "it offers no collector");
    Ok(found)
}

unsafe fn read(table: *const abi::Collector, path: &Path, index: u32) -> Result<Loaded> {
    // SAFETY: every version of the table starts with these two numbers. The rest is read once they fit.
    unsafe {
        let ([version, size], ours) = (*table.cast::<[u32; 2]>(), abi::ABI_VERSION);
        ensure!(
            version == ours,
            "it was built for ABI version {version}, and this tracebus has version {ours}; rebuild it"
        );
        ensure!(
            size as usize >= size_of::<abi::Collector>(),
            "its table says that it has {size} bytes; set .size = sizeof(tracebus_collector)"
        );
        let table = &*table;
        let name = text(table.name).filter(|name| !name.is_empty()).context("a collector has no name")?;
        ensure!(
            [abi::IN_RECORDER, abi::IN_PROGRAM].contains(&table.place),
            "the collector {name} has an unknown place"
        );
        let settings = abi::array(table.settings, table.setting_count).iter().map(|it| {
            Setting::new(
                text(it.name).unwrap_or_default(),
                it.r#type,
                text(it.default_value),
                text(it.description).unwrap_or_default(),
            )
        });
        Ok(Loaded {
            path: path.to_owned(),
            index,
            description: text(table.description).unwrap_or_default(),
            in_program: table.place == abi::IN_PROGRAM,
            poll_period_ns: i64::from(table.poll_period_ms) * 1_000_000,
            settings: settings
                .collect::<Result<_>>()
                .with_context(|| format!("the collector {name} has a bad setting"))?,
            own_schema: text(table.schema).map(|schema| serde_json::from_str(&schema)).transpose()?,
            name,
            table,
        })
    }
}

impl Loaded {
    pub(super) fn check(&self, settings: &Json) -> Result<(), SettingsError> {
        let json = CString::new(settings.to_string()).unwrap_or_default();
        // SAFETY: the call follows the header.
        let Some(fault) = self.table.check.and_then(|check| unsafe { text(check(self.table, json.as_ptr())) }) else {
            return Ok(());
        };
        Err(serde_json::from_str(&fault).unwrap_or(SettingsError { path: Vec::new(), message: fault }))
    }

    pub(super) fn start(&self, host: &'static Host<impl Outlet>) -> Result<Started> {
        let mut started = Started { table: self.table, host: host.table(), state: std::ptr::null_mut() };
        // SAFETY: the call follows the header.
        outcome(self.table.start.and_then(|start| unsafe { text(start(started.host, &mut started.state)) }))?;
        Ok(started)
    }
}

pub struct Started {
    table: &'static abi::Collector,
    host: *const abi::Host,
    state: *mut c_void,
}

impl Started {
    pub fn poll(&mut self) -> Result<()> {
        self.step(self.table.poll)
    }

    pub fn stop(self) -> Result<()> {
        self.step(self.table.stop)
    }

    fn step(&self, step: Option<abi::Step>) -> Result<()> {
        // SAFETY: the call follows the header.
        outcome(step.and_then(|step| unsafe { text(step(self.host, self.state)) }))
    }
}

fn outcome(failure: Option<String>) -> Result<()> {
    failure.map_or(Ok(()), |message| bail!(message))
}
