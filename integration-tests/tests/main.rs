//! End-to-end tests: the real binary on real programs, with outputs checked by independent readers.
//!
//! Ignored tests need what `scripts/test.sh` installs; those with `samples` in their path also need the
//! folder that `TRACEBUS_SAMPLES` names.

mod harness;
#[path = "../support/mod.rs"]
mod support;

mod cpu;
mod exporters;
mod gpu;
mod product;
mod recording;
mod reports;
mod sources;
