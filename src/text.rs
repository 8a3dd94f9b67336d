//! Text from users' files, and text for their terminals.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use tracebus_plugin_api::suggest;

/// Profiles and rule files are a few kilobytes.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// The names of some kernels run to kilobytes.
const MAX_NAME_WIDTH: usize = 160;

/// Reads a small file as editors save it: UTF-8, or what its byte-order mark says.
pub fn read_file(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| std::io::copy(&mut std::io::Read::take(file, MAX_FILE_BYTES + 1), &mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is larger than the limit of 16 MiB", path.display());
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if let Some((before, _)) = text.split_once('\u{fffd}').filter(|_| malformed) {
        anyhow::bail!(
            "{}:{}: this is not UTF-8; save the file as UTF-8",
            path.display(),
            before.matches('\n').count() + 1
        );
    }
    Ok(text.into_owned())
}

/// Spells out control characters, which a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    shown
}

/// One printable line of at most `width` characters.
pub fn shortened(text: &str, width: usize) -> String {
    let text = printable(text);
    if text.chars().count() <= width { text } else { text.chars().take(width - 1).chain(['…']).collect() }
}

/// A kernel's name without what tells a reader least: its return type, namespaces, casts and parameters.
pub fn readable(name: &str) -> String {
    let unqualified = name.strip_prefix("void ").unwrap_or(name).split_inclusive("::").map(|piece| {
        let Some(scope) = piece.strip_suffix("::") else { return piece };
        let anonymous = scope.strip_suffix("(anonymous namespace)").or(scope.strip_suffix("<unnamed>"));
        let rest = anonymous.unwrap_or(scope.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_'));
        if rest == scope { piece } else { rest }
    });
    let casts = ["<(int)", " (int)", "<(bool)", " (bool)"];
    let name = casts.iter().fold(unqualified.collect(), |name: String, cast| name.replace(cast, &cast[..1]));
    // In a template's arguments, a `<` or `>` within parentheses is an operator.
    let (mut angles, mut parentheses, mut last_space) = (0, 0, None);
    let parameters = name.char_indices().find_map(|(at, character)| {
        match character {
            '(' if angles == 0 => return Some(at),
            '(' => parentheses += 1,
            ')' => parentheses -= 1,
            '<' if parentheses == 0 => angles += 1,
            '>' if parentheses == 0 => angles -= 1,
            ' ' if angles == 0 => last_space = Some(at),
            _ => {}
        }
        None
    });
    // A name such as `Memcpy HtoD (Pageable -> Device)` has no parameters.
    let Some(end) = parameters.filter(|&at| at > 0 && !name[..at].ends_with(' ')) else {
        return shortened(&name, MAX_NAME_WIDTH);
    };
    // Only a template's name starts with its return type.
    let start = last_space.filter(|_| name[..end].ends_with('>')).map_or(0, |space| space + 1);
    shortened(&name[start..end], MAX_NAME_WIDTH)
}

/// Writes a message to standard error. If that is closed, there is no one to tell.
pub fn tell(message: &str) {
    let lines: Vec<_> = message.split('\n').map(printable).collect();
    _ = std::io::stderr().write_all(format!("tracebus: {}\n", lines.join("\n")).as_bytes());
}

/// Writes a command's result to standard output. A reader that has left, such as `head`, is no error.
pub fn print(result: &str) -> Result<()> {
    match std::io::stdout().write_all(result.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn duration(ns: u64) -> String {
    match ns {
        ..1_000 => format!("{ns} ns"),
        1_000..1_000_000 => format!("{:.1} us", ns as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} ms", ns as f64 / 1e6),
        _ => format!("{:.2} s", ns as f64 / 1e9),
    }
}

/// Such as "1 wait" or "2 waits".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// A fraction as a percentage.
pub fn share(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// A table's cell for what may be unknown.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// A list that stays short enough to read.
pub fn some_of(items: &[String]) -> String {
    const SHOWN: usize = 10;
    match items.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_readable_name_is_the_function_and_not_its_return_type() {
        for (name, expected) in [
            ("std::enable_if<(((8)>(0)))&&a::b<c>::d, void>::type vllm::norm<c10::Half, 8>(int)", "norm<Half, 8>"),
            ("void a::fill<4, f(int)::{lambda()#1}>(int)", "fill<4, f(int)::{lambda()#1}>"),
            ("my kernel(float*)", "my kernel"),
            ("Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"),
        ] {
            assert_eq!(readable(name), expected);
        }
    }
}
