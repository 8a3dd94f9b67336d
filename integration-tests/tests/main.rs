//! End-to-end tests: the real binary on real programs, with outputs checked by independent readers.
//!
//! Ignored tests need what `scripts/test.sh` installs; those with `samples` in their path also need the
//! folder that `TRACEBUS_SAMPLES` names.

mod harness;
#[path = "../support/mod.rs"]
mod support;

mod amd_pc_sampling;
mod amd_samples;
mod amd_streams;
mod amd_thread_trace;
mod armnn;
mod armnn_files;
mod call_trees;
mod capture;
mod chrome_json;
mod clusters;
mod command_line;
mod counters;
mod cuda;
mod cuda_in_kernel;
mod diff;
mod exporters;
mod functions;
mod header;
mod install;
mod kernel_views;
mod kills;
mod large;
mod limits;
mod lock_holders;
mod locks;
mod manual;
mod markers;
mod opencl;
mod parquet;
mod perfetto;
mod perfetto_gpu;
mod plugins;
mod processes;
mod profiles;
mod protocol_model;
mod ranks;
mod real_programs;
mod reports;
mod rocm;
mod rocm_in_kernel;
mod rocpd;
mod samples;
mod sampling;
mod selection;
mod sources;
mod survival;
mod validate;
mod viewer;
mod windows;
