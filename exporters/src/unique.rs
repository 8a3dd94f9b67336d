//! Ids and names for formats in which they must not repeat.

use foldhash::HashSet;
use tracebus_plugin_api::{Catalog, Kind, Shape};

/// Far above any real pid, and within 32 bits.
const FIRST_SYNTHETIC_ID: i64 = 1_000_000_000;

/// Hands out each pid or tid once. Readers take them for identities, although hosts repeat them and the
/// kernel reuses them.
#[derive(Default)]
pub struct UniqueIds {
    taken: HashSet<i64>,
    synthetic: i64,
}

impl UniqueIds {
    /// The wanted id if it is free and valid, or else a synthetic one.
    pub fn claim(&mut self, wanted: i64) -> i64 {
        if (1..=i64::from(i32::MAX)).contains(&wanted) && self.taken.insert(wanted) { wanted } else { self.invent() }
    }

    pub fn invent(&mut self) -> i64 {
        loop {
            self.synthetic += 1;
            if self.taken.insert(FIRST_SYNTHETIC_ID + self.synthetic) {
                return FIRST_SYNTHETIC_ID + self.synthetic;
            }
        }
    }
}

/// Makes names of files and views from users' text. They differ even where case does not count.
#[derive(Default)]
pub struct UniqueNames(HashSet<String>);

impl UniqueNames {
    /// Keeps letters, digits and the characters in `also`, and numbers a name that is taken.
    pub fn claim(&mut self, wanted: &str, also: &str) -> String {
        let keep = |(index, c): (usize, char)| c.is_ascii_alphanumeric() || (index > 0 && also.contains(c));
        let stem: String = wanted.chars().take(100).enumerate().map(|c| if keep(c) { c.1 } else { '_' }).collect();
        let stem = if stem.is_empty() { "_".to_owned() } else { stem };
        let candidates = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
        candidates.into_iter().find(|name| self.0.insert(name.to_lowercase())).unwrap_or(stem)
    }
}

/// What a kind's file or view is named after. Where slices share a name with another shape, the other says so.
pub fn stem_of(catalog: &Catalog, kind: &Kind) -> String {
    let shared = kind.shape != Shape::Slice
        && catalog.kinds().any(|(_, other)| other.shape == Shape::Slice && other.name == kind.name);
    if shared { format!("{}.{}", kind.name, format!("{:?}", kind.shape).to_lowercase()) } else { kind.name.clone() }
}
