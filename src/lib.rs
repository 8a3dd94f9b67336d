//! The tracebus command.
//!
//! A crate that links plugins of its own gets the whole command by calling [`main`].

pub mod bus;
pub mod capture;
mod cli;
mod commands;
mod input;
mod launcher;
mod loaded;
mod output;
mod procfs;
mod profile;
mod recorder;
mod registry;
mod roster;
mod sys;
mod tallies;
mod text;
mod views;

pub use cli::main;
#[doc(hidden)]
pub use commands::validate::run as validate;

// A crate that is never named is not linked, and its plugins would be missing.
use tracebus_collectors as _;
use tracebus_exporters as _;
