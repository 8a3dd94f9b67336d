//! Handles to things that were defined once and are then used by many events.

use serde::{Deserialize, Serialize};

macro_rules! index_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in the [`Catalog`](crate::Catalog); ids are dense and start at 0.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

index_type!(
    /// A declared [`Kind`](crate::Kind).
    KindId
);
index_type!(
    /// A defined [`Track`](crate::Track).
    TrackId
);
index_type!(
    /// An interned string.
    NameId
);
index_type!(
    /// An interned [`Frame`](crate::Frame).
    FrameId
);
index_type!(
    /// An interned call stack.
    StackId
);

/// Ties the two ends of an arrow together. It is unique in a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowId(pub u64);

/// Keeps the flow ids of one process or input apart from those of all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlowScope(pub u32);

const LOCAL_BITS: u32 = 44;

impl FlowScope {
    /// The flow with this number in the scope. The low 44 bits of `local` count.
    #[inline]
    pub fn flow(self, local: u64) -> FlowId {
        FlowId((u64::from(self.0) << LOCAL_BITS) | (local & ((1 << LOCAL_BITS) - 1)))
    }
}

impl FlowId {
    #[inline]
    pub fn scope(self) -> FlowScope {
        FlowScope((self.0 >> LOCAL_BITS) as u32)
    }
}
