//! Which launches a collector looks inside: by the kernel's name, and by the launch's number.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use regex_lite::Regex;

use crate::demangle::demangle;

#[derive(Clone)]
pub struct Selection {
    pattern: Regex,
    launches: Vec<RangeInclusive<u64>>,
    /// By symbol: its launches so far, if it matches.
    seen: HashMap<Box<[u8]>, Option<u64>>,
}

pub fn parse_pattern(text: &str) -> Result<Regex, String> {
    if text.contains('\0') {
        return Err("no kernel has a NUL in its name".to_owned());
    }
    Regex::new(text).map_err(|error| format!("{error}; write a regular expression, as in \"gemm|softmax\""))
}

/// Reads `all`, or a list such as `1,5-8,20-`.
pub fn parse_launches(text: &str) -> Result<Vec<RangeInclusive<u64>>, String> {
    let range = |part: &str| {
        let (first, last) = if part == "all" { ("1", "") } else { part.split_once('-').unwrap_or((part, part)) };
        let (first, last) = (first.trim().parse().ok()?, last.trim());
        let last = if last.is_empty() { u64::MAX } else { last.parse().ok()? };
        (1 <= first && first <= last).then_some(first..=last)
    };
    let fault = |part| format!("`{part}` is no launch or range; write \"all\", or count from 1 as in \"1,5-8,20-\"");
    text.split(',').map(str::trim).map(|part| range(part).ok_or_else(|| fault(part))).collect()
}

impl Selection {
    pub fn new(pattern: &str, launches: &str) -> Result<Self, String> {
        Ok(Selection {
            pattern: parse_pattern(pattern)?,
            launches: parse_launches(launches)?,
            seen: HashMap::default(),
        })
    }

    /// Whether the pattern is found in the symbol, or in the name that the trace shows for it.
    pub fn matches(&mut self, symbol: &[u8]) -> bool {
        if !self.seen.contains_key(symbol) {
            let text = String::from_utf8_lossy(symbol);
            let found = self.pattern.is_match(&text) || demangle(&text).is_some_and(|it| self.pattern.is_match(&it));
            self.seen.insert(symbol.into(), found.then_some(0));
        }
        self.seen[symbol].is_some()
    }

    /// Counts a launch, and says whether it is chosen. Each kernel has its own count.
    pub fn chooses(&mut self, symbol: &[u8]) -> bool {
        self.matches(symbol);
        self.seen.get_mut(symbol).and_then(Option::as_mut).is_some_and(|count| {
            *count += 1;
            self.launches.iter().any(|range| range.contains(count))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_matching_kernel_counts_its_own_launches() {
        let mut selection = Selection::new(r"^scale<|^plain$", "2, 4-5,7-").unwrap();
        let mut chosen = |symbol: &[u8]| (1..=8).filter(|_| selection.chooses(symbol)).collect::<Vec<_>>();
        assert_eq!(chosen(b"plain"), [2, 4, 5, 7, 8]);
        assert_eq!(chosen(b"plainer"), []);
        let mut selection = Selection::new(r"scale<float>", "all").unwrap();
        assert!(selection.chooses(b"_Z5scaleIfEvPT_S0_") && !selection.chooses(b"_Z5scaleIdEvPT_S0_"));
    }

    #[test]
    fn what_is_no_list_of_launches_is_refused() {
        for text in ["", "0", "3-2", "-4", "1,,2", "first", "1-2-3"] {
            assert!(parse_launches(text).is_err(), "{text}");
        }
    }
}
