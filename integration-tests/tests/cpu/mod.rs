//! The collectors that need no GPU.

pub mod armnn;
pub mod call_trees;
mod counters;
mod functions;
mod lock_holders;
mod locks;
mod markers;
mod sampling;
