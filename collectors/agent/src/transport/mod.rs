//! The program's side of the shared memory that `protocol::Region` describes.

mod dictionary;
mod link;
mod pool;
mod thread;

pub use dictionary::intern;
pub(crate) use link::SLOT;
pub use link::{Link, announce};
pub use thread::Thread;
