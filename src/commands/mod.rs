//! One module for each command. Each returns the exit status.

pub mod convert;
pub mod diff;
pub mod doctor;
pub mod instrument;
pub mod list;
pub mod record;
pub mod report;
pub mod validate;
pub mod view;
