//! `record` itself: process trees, windows, and what survives a fault.

mod capture;
mod clusters;
mod kills;
mod large;
mod processes;
mod profiles;
mod protocol_model;
mod real_programs;
mod survival;
mod windows;
