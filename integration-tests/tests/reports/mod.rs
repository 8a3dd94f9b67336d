//! The commands that answer questions: `report`, `diff`, `validate` and `view`.

mod diff;
mod kernel_views;
mod ranks;
mod steps;
mod validate;
mod viewer;
