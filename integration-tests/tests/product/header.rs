//! The C compiler checks `tracebus.h` against the Rust side: every size, offset and constant.

use std::mem::offset_of;
use std::process::Command;

use tracebus_plugin_api::{Shape, Type, abi};

use crate::harness::Scratch;
use crate::support::{output_of, repository};

/// Naming every field in a pattern makes this fail to compile when the struct gains one.
macro_rules! layout {
    ($c:literal, $rust:ident: $($field:ident)*) => {{
        let _ = |abi::$rust { $($field: _),* }| ();
        let offsets = [$((format!("offsetof({}, {})", $c, stringify!($field).trim_start_matches("r#")), offset_of!(abi::$rust, $field))),*];
        offsets.into_iter().chain([(format!("sizeof({})", $c), size_of::<abi::$rust>())]).collect::<Vec<_>>()
    }};
}

#[test]
fn the_header_and_the_rust_types_agree() {
    let named = |prefix: &[(&str, u32)]| {
        prefix.iter().map(|(name, value)| (format!("TRACEBUS_{name}"), *value as usize)).collect::<Vec<_>>()
    };
    let of_enum =
        |name: serde_json::Value, value| (format!("TRACEBUS_{}", name.as_str().unwrap().to_uppercase()), value);
    let facts = [
        layout!("tracebus_field", Field: name r#type unit),
        layout!("tracebus_event", Event: kind track name flags start end absent),
        layout!("tracebus_setting", Setting: name r#type default_value description),
        layout!("tracebus_host", Host: version size now_ns ticks kind name track stack emit gap note setting pid set_variable relay_definitions relay_batch),
        layout!("tracebus_collector", Collector: version size name description place poll_period_ms settings setting_count start poll stop schema check),
        vec![("sizeof(tracebus_value)".to_owned(), size_of::<abi::Value>())],
        named(&[
            ("ABI_VERSION", abi::ABI_VERSION),
            ("TEXT", abi::TEXT),
            ("THREAD", abi::THREAD),
            ("PROCESS", abi::PROCESS),
        ]),
        named(&[("TICKS", abi::TICKS), ("UNFINISHED", abi::UNFINISHED), ("UNTIMED", abi::UNTIMED)]),
        named(&[("IN_RECORDER", abi::IN_RECORDER), ("IN_PROGRAM", abi::IN_PROGRAM)]),
        Type::ALL
            .iter()
            .enumerate()
            .flat_map(|(at, &ty)| [at, ty as usize].map(|it| of_enum(serde_json::json!(ty), it)))
            .collect(),
        Shape::ALL
            .iter()
            .enumerate()
            .flat_map(|(at, &shape)| [at, shape as usize].map(|it| of_enum(serde_json::json!(shape), it)))
            .collect(),
    ];
    let checks: String = facts
        .iter()
        .flatten()
        .map(|(fact, value)| format!("_Static_assert({fact} == {value}, \"{fact}\");\n"))
        .collect();
    let scratch = Scratch::new();
    scratch.write("check.c", format!("#include \"tracebus.h\"\n{checks}"));
    let mut cc = Command::new("cc");
    output_of(
        cc.args(["-std=c11", "-Wall", "-Wpedantic", "-Werror", "-fsyntax-only", "-I"])
            .arg(repository().join("plugin-api/include"))
            .arg(scratch.path("check.c")),
    );
}
