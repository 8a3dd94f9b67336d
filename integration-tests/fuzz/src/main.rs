//! One fuzzer for every parser. `TRACEBUS_FUZZ` names a source, `chunks` or `rules`. It starts in a scratch folder.

#![no_main]

mod capture;
mod chunks;

use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::LazyLock;

use serde_json::json;
use tracebus_plugin_api::anyhow::ensure;
use tracebus_plugin_api::{Configured, Input, Part, Plugin, Result, Sink};

static TARGET: LazyLock<String> = LazyLock::new(|| std::env::var("TRACEBUS_FUZZ").expect("set TRACEBUS_FUZZ"));

libfuzzer_sys::fuzz_target!(init: capture::unpack_seeds(), |bytes: &[u8]| match TARGET.as_str() {
    "chunks" => _ = chunks::receive(bytes),
    "rules" => {
        std::fs::write("rules.json", bytes).unwrap();
        _ = tracebus::validate(Path::new("trace.db"), &["rules.json".into()]);
    }
    "capture" => read(capture::pack(bytes), json!({})),
    "amd-pc-packets" => read(bytes.into(), json!({"chip": (["gfx90a", "gfx950", "gfx1100", "gfx1201"][bytes.len() % 4])})),
    _ => read(bytes.into(), json!({})),
});

fn read(bytes: Vec<u8>, settings: serde_json::Value) {
    let plugin = Plugin::registered().find(|it| it.part == Part::Source && it.name == *TARGET).expect("no such source");
    let Ok(Configured::Source(source)) = plugin.configure(&settings) else { panic!("its settings were refused") };
    let input = InMemory(bytes);
    if source.recognizes(&input) {
        _ = source.read(&input, &mut Sink::new(|_, _| {}));
    }
}

struct InMemory(Vec<u8>);

impl Input for InMemory {
    fn path(&self) -> &Path {
        Path::new("input/1_2_shader_engine_0_1.att")
    }

    fn head(&self) -> &[u8] {
        &self.0[..self.0.len().min(64 << 10)]
    }

    fn open(&self) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(Cursor::new(self.0.clone())))
    }

    fn plain_file(&self) -> Result<&Path> {
        Ok(std::fs::write("plain", &self.0).map(|()| Path::new("plain"))?)
    }

    fn sibling(&self, path: &Path) -> Result<Box<dyn Input + '_>> {
        ensure!(path == self.path(), "there is no other file");
        Ok(Box::new(InMemory(self.0.clone())))
    }
}
