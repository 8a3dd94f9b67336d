//! The output formats.

mod agreement;
pub mod parquet;
mod perfetto;
mod perfetto_gpu;
mod rocpd;
