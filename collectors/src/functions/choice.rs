//! Which functions the user wants.

use wildmatch::WildMatch;

use crate::demangle;

pub const DEFAULT_MIN_INSTRUCTIONS: u32 = 256;

/// Patterns in which `*` stands for any text, and `?` for any character.
#[derive(Clone, Default)]
pub struct Patterns(Vec<(String, WildMatch)>);

impl Patterns {
    pub fn new(patterns: &[String]) -> Self {
        Patterns(patterns.iter().map(|pattern| (pattern.clone(), WildMatch::new(pattern))).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(text, _)| text.as_str())
    }

    /// The patterns that fit any of the names.
    pub fn fitting<'a>(&'a self, names: &[String]) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(|(_, it)| names.iter().any(|name| it.matches(name))).map(|(text, _)| text.as_str())
    }
}

#[derive(Clone, Default)]
pub struct Choice {
    pub include: Patterns,
    pub exclude: Patterns,
    pub min_instructions: u32,
}

impl Choice {
    pub fn new(include: &[String], exclude: &[String], min_instructions: u32) -> Self {
        Choice { include: Patterns::new(include), exclude: Patterns::new(exclude), min_instructions }
    }

    /// What the patterns are tried on: each symbol, its readable name, and that without parameters and without
    /// the suffix of a compiler's copy, such as `.constprop.0`.
    pub fn spellings<'a>(&self, symbols: impl IntoIterator<Item = &'a str>) -> Vec<String> {
        let spell = |symbol: &str| {
            let original = symbol.split('.').next().unwrap_or(symbol);
            let bare = demangle::without_parameters(original).unwrap_or_else(|| original.to_owned());
            [symbol.to_owned(), bare].into_iter().chain(demangle::demangle(symbol))
        };
        let needed = !(self.include.is_empty() && self.exclude.is_empty());
        symbols.into_iter().filter(|_| needed).flat_map(spell).collect()
    }

    pub fn admits(&self, spellings: &[String]) -> bool {
        (self.include.is_empty() || self.include.fitting(spellings).next().is_some())
            && self.exclude.fitting(spellings).next().is_none()
    }

    pub fn least_instructions(&self) -> usize {
        if self.include.is_empty() { self.min_instructions as usize } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_fits_the_symbol_the_readable_name_or_the_bare_one() {
        let admits = |pattern: &str, symbol| {
            let choice = Choice::new(&[pattern.to_owned()], &["*::hidden".to_owned()], 256);
            choice.admits(&choice.spellings([symbol]))
        };
        for pattern in ["_ZN4mesh5solveEi", "mesh::solve(int)", "mesh::solve", "mesh::*", "*sol?e*"] {
            assert!(admits(pattern, "_ZN4mesh5solveEi"), "{pattern}");
        }
        assert!(admits("mesh::solve", "_ZN4mesh5solve17h0123456789abcdefE"));
        assert!(admits("step", "step.constprop.0"));
        assert!(!admits("solve", "_ZN4mesh5solveEi"));
        assert!(!admits("mesh::*", "_ZN4mesh6hiddenEv"));
    }
}
