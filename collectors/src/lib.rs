//! The built-in collectors. Each module registers one; its half inside the program is in `agent/`.

#![forbid(unsafe_code)]

mod demangle;
mod gpu_dispatch;
mod locks;
mod threads;
