//! The GPU collectors, against stand-ins, saved records and PoCL.

pub mod cuda;
mod cuda_counters;
mod cuda_in_kernel;
mod opencl;
mod profilers;
mod rocm;
mod rocm_in_kernel;
