//! The built-in collectors, a module each, and the file sources in `sources`. What runs inside the program is in
//! `agent/`.

#![forbid(unsafe_code)]

mod demangle;
mod gpu_dispatch;
mod locks;
mod markers;
mod sources;
mod threads;
