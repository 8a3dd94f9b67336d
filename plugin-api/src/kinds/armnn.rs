//! The kinds of an Arm NN stream.

use crate::{Kind, Shape};

pub const NETWORK: &str = "armnn.network";
pub const INFERENCE: &str = "armnn.inference";
pub const WORKLOAD: &str = "armnn.workload";
pub const COUNTER: &str = "armnn.counter";

pub const LAYER: &str = "armnn.layer";
pub const CONNECTION: &str = "armnn.connection";
pub const LABEL: &str = "armnn.label";
pub const ENTITY: &str = "armnn.entity";
pub const EVENT_CLASS: &str = "armnn.event_class";
pub const RELATIONSHIP: &str = "armnn.relationship";
pub const EVENT: &str = "armnn.event";
pub const COUNTER_INFO: &str = "armnn.counter_info";
pub const PACKETS: &str = "armnn.packets";

/// The rows of the model belong in tables. On a timeline they would be a dozen instants for each slice.
pub fn is_model(kind: &Kind) -> bool {
    kind.shape == Shape::Row && kind.name.starts_with("armnn.")
}
