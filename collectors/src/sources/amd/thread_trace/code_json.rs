//! The listing that rocprofv3 writes as `code.json`.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use tracebus_plugin_api::anyhow::ensure;
use tracebus_plugin_api::{Input, Result, Sink};

use crate::amd::att::{Address, Line, Listing, Sum};
use crate::demangle::readable;
use crate::sources::json::{End, JsonStream, contains, with_serde};

pub const FILE_NAME: &str = "code.json";
const MAX_LINES: usize = 1 << 20;

/// The listing for a trace: in the folder that rocprofv3 decoded it into, which lies beside it or further up; or
/// else one that lies loose in those places.
pub fn find(trace: &dyn Input, decoded_folder: Option<&str>) -> Option<PathBuf> {
    let path = trace.path().canonicalize().ok()?;
    let above = || path.ancestors().skip(1);
    let in_folders = decoded_folder.into_iter().flat_map(|name| above().map(move |it| it.join(name).join(FILE_NAME)));
    let is_listing = |path: &PathBuf| trace.sibling(path).is_ok_and(|file| contains(file.head(), "\"code\""));
    in_folders.chain(above().map(|it| it.join(FILE_NAME)).filter(is_listing)).find(|path| path.is_file())
}

/// Also returns the columns that PC sampling adds to each line. Damage costs the lines from there on.
pub fn read(beside: &dyn Input, path: &Path, sink: &mut Sink) -> Result<(Listing, Vec<Vec<Json>>)> {
    let mut stream = JsonStream::new(beside.sibling(path)?.open()?);
    let (mut listing, mut extras, mut count) = (Listing::default(), Vec::new(), 0);
    let take = |mut row: Vec<Json>| {
        let text = |column: usize| row.get(column).and_then(Json::as_str).unwrap_or_default().trim().to_owned();
        let number = |column: usize| row.get(column).and_then(Json::as_u64).unwrap_or(0);
        count += 1;
        match text(0).strip_prefix(';').map(str::trim) {
            _ if count > MAX_LINES => {}
            Some(symbol) => listing.kernels.push(readable(symbol)),
            None => {
                listing.lines.push(Line {
                    text: text(0),
                    number: number(2),
                    source: text(3),
                    address: Address { code_object: number(4), offset: number(5) },
                    kernel: listing.kernels.len().checked_sub(1),
                    given: Sum { hits: number(6), latency: number(7), stall: number(8), idle: number(9) },
                });
                extras.push(row.split_off(row.len().min(10)));
            }
        }
    };
    let found = stream.find_key(&["code"]);
    // A dispatch with no wave on the traced unit has an empty listing.
    let is_null = stream.peek() == Some(b'n');
    let end = found.and_then(|_| stream.elements(&[], with_serde(take)));
    ensure!(count <= MAX_LINES, "{} has more than {MAX_LINES} lines; trace fewer kernels at once", path.display());
    if !is_null && matches!(end, None | Some(End::Unclosed)) {
        stream.damage.add(format_args!("byte {}", stream.offset()), "it is no whole listing from rocprofv3", 0);
    }
    stream.damage.report(path, sink);
    Ok((listing, extras))
}
