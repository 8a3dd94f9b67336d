//! A collector inside the program: it stands in front of `fsync`, and shows which file each thread waited for.
//!
//! Build it with `cargo build -p tracebus-plugin-api --example file_syncs`, and name it under `plugins`.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::sync::{LazyLock, OnceLock};

use tracebus_plugin_api::*;

settings! {
    /// Every call of fsync, with its file.
    struct Settings {}
}

register!(Plugin::in_program::<Settings>("file-syncs"));
export_plugin!();

/// Empty until the collector starts: the program may call `fsync` before that.
static STARTED: OnceLock<(Emitter, EmitterKind, NameId)> = OnceLock::new();

impl ProgramCollector for Settings {
    fn start(&self, emitter: Emitter) -> Result<()> {
        let kind =
            emitter.kind(&Kind::new("file.sync", Shape::Slice).field("path", Type::Text).field("failed", Type::Bool));
        STARTED.get_or_init(|| (emitter, kind, emitter.name("fsync")));
        Ok(())
    }
}

type Fsync = extern "C-unwind" fn(c_int) -> c_int;

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> Fsync;
}

#[unsafe(no_mangle)]
extern "C-unwind" fn fsync(file: c_int) -> c_int {
    const RTLD_NEXT: *mut c_void = -1isize as _;
    // SAFETY: libc has this function, with this signature.
    static REAL: LazyLock<Fsync> = LazyLock::new(|| unsafe { dlsym(RTLD_NEXT, c"fsync".as_ptr()) });
    let Some(&(emitter, kind, name)) = STARTED.get() else { return REAL(file) };
    let start_ns = emitter.now_ns();
    let result = REAL(file);
    let event = Event::span(Emitter::THREAD, name, start_ns, emitter.now_ns());
    emitter.guard(|| {
        let path = std::fs::read_link(format!("/proc/self/fd/{file}")).unwrap_or_default();
        emitter.emit(kind, event, &[Value::Text(&path.to_string_lossy()), Value::Bool(result != 0)]);
        Ok(())
    });
    result
}
