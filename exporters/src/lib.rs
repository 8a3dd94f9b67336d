//! The built-in exporters. Each module registers one.

#![forbid(unsafe_code)]

mod csv;
mod folded;
mod perfetto;
mod sqlite;
mod unique;
