//! The count, sum, extremes and spread of some durations.

/// The spread is kept by Welford's method, which stays exact when durations are large and close.
#[derive(Clone, Copy, Default)]
pub struct Durations {
    pub count: u64,
    pub total_ns: u128,
    pub min_ns: u64,
    pub max_ns: u64,
    pub mean_ns: f64,
    /// The sum of squared differences from the mean.
    squares: f64,
}

impl Durations {
    #[inline]
    pub fn add(&mut self, duration_ns: u64) {
        self.min_ns = if self.count == 0 { duration_ns } else { self.min_ns.min(duration_ns) };
        self.max_ns = self.max_ns.max(duration_ns);
        self.count += 1;
        self.total_ns += u128::from(duration_ns);
        let distance = duration_ns as f64 - self.mean_ns;
        self.mean_ns += distance / self.count as f64;
        self.squares += distance * (duration_ns as f64 - self.mean_ns);
    }

    /// The sample standard deviation; 0 for fewer than two.
    pub fn deviation_ns(&self) -> f64 {
        (self.squares / (self.count.max(2) - 1) as f64).sqrt()
    }
}
