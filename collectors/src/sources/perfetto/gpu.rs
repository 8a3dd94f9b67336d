//! Turns the native GPU packets of our exporter back into the track events that they stand for.

use super::schema::{Annotation, GpuStage, LaunchArgument, LaunchValue, Scalar, TrackEvent, text};
use super::sequence::Sequence;

/// Marks an event's own arguments. The others repeat them for Perfetto's views.
const OWN_PREFIX: &str = "debug.";

/// The begin of the slice, on the sequence's default track. `None` if another writer made the packet.
pub fn as_track_event(stage: GpuStage, sequence: &Sequence) -> Option<TrackEvent> {
    let track = sequence.default_track?;
    let arguments = stage.launch.unwrap_or_default().arguments.into_iter();
    Some(TrackEvent {
        // Kinds have the odd ids of stages.
        category_iids: vec![stage.stage_iid.div_ceil(2)],
        name_iid: stage.name_iid,
        track: Some(track),
        annotations: arguments.filter_map(|argument| as_annotation(argument, sequence)).collect(),
        ..TrackEvent::default()
    })
}

fn as_annotation(argument: LaunchArgument, sequence: &Sequence) -> Option<Annotation> {
    let interned = argument.name_iid.and_then(|iid| sequence.launch_names.get(&iid));
    let name = interned.map_or_else(|| text(&argument.name), Into::into);
    let name = name.strip_prefix(OWN_PREFIX)?;
    let value = match argument.value? {
        LaunchValue::Int(value) => Scalar::Int(value),
        LaunchValue::Uint(value) => Scalar::Uint(value),
        LaunchValue::Double(value) => Scalar::Double(value),
        LaunchValue::Text(bytes) => Scalar::Text(bytes),
        LaunchValue::TextIid(iid) => Scalar::TextIid(iid),
    };
    Some(Annotation { name: name.into(), value: Some(value), ..Annotation::default() })
}
