//! `convert`, on other tools' files.

mod amd_pc_sampling;
pub mod amd_samples;
pub mod amd_streams;
mod amd_thread_trace;
mod armnn_files;
mod chrome_json;
mod databases;
mod limits;
mod round_trips;
pub mod samples;
mod selection;
mod small_files;
