//! The part of Perfetto's schema that track events, stack samples and our own GPU packets need.

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Packet {
    #[prost(message, optional, boxed, tag = "5")]
    pub chrome_events: Option<Box<ChromeEvents>>,
    #[prost(message, optional, boxed, tag = "6")]
    pub clock_snapshot: Option<Box<ClockSnapshot>>,
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, boxed, tag = "12")]
    pub interned: Option<Box<Interned>>,
    #[prost(uint32, tag = "13")]
    pub sequence_flags: u32,
    #[prost(message, optional, boxed, tag = "35")]
    pub statistics: Option<Box<Statistics>>,
    #[prost(bool, tag = "41")]
    pub state_cleared: bool,
    #[prost(bytes = "vec", optional, tag = "50")]
    pub deflate_packets: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = "53")]
    pub gpu_stage: Option<Box<GpuStage>>,
    #[prost(uint32, optional, tag = "58")]
    pub clock: Option<u32>,
    #[prost(message, optional, boxed, tag = "59")]
    pub defaults: Option<Box<Defaults>>,
    #[prost(message, optional, boxed, tag = "60")]
    pub track: Option<Box<TrackDescriptor>>,
    #[prost(message, optional, tag = "66")]
    pub perf_sample: Option<PerfSample>,
    #[prost(bytes = "vec", optional, tag = "133")]
    pub zstd_packets: Option<Vec<u8>>,
    /// Kinds of data that we only count: kernel events and GPU counters.
    #[prost(message, optional, tag = "1")]
    pub ftrace: Option<()>,
    #[prost(message, optional, tag = "52")]
    pub gpu_counters: Option<()>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TrackEvent {
    #[prost(uint64, repeated, packed = "false", tag = "3")]
    pub category_iids: Vec<u64>,
    #[prost(message, repeated, tag = "4")]
    pub annotations: Vec<Annotation>,
    #[prost(uint32, tag = "9")]
    pub event_type: u32,
    #[prost(uint64, optional, tag = "10")]
    pub name_iid: Option<u64>,
    #[prost(uint64, optional, tag = "11")]
    pub track: Option<u64>,
    #[prost(bytes = "vec", repeated, tag = "22")]
    pub categories: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = "23")]
    pub name: Vec<u8>,
    #[prost(int64, tag = "30")]
    pub counter: i64,
    #[prost(double, optional, tag = "44")]
    pub double_counter: Option<f64>,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    pub flows: Vec<u64>,
    #[prost(fixed64, repeated, packed = "false", tag = "48")]
    pub ending_flows: Vec<u64>,
}

/// Text is kept as bytes, since one that is not UTF-8 must not cost its whole packet.
#[derive(Clone, PartialEq, Message)]
pub struct Annotation {
    #[prost(uint64, optional, tag = "1")]
    pub name_iid: Option<u64>,
    #[prost(bytes = "vec", tag = "10")]
    pub name: Vec<u8>,
    #[prost(oneof = "Scalar", tags = "2, 3, 4, 5, 6, 7, 9, 17")]
    pub value: Option<Scalar>,
    #[prost(message, repeated, tag = "11")]
    pub entries: Vec<Annotation>,
    #[prost(message, repeated, tag = "12")]
    pub items: Vec<Annotation>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum Scalar {
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(uint64, tag = "3")]
    Uint(u64),
    #[prost(int64, tag = "4")]
    Int(i64),
    #[prost(double, tag = "5")]
    Double(f64),
    #[prost(bytes, tag = "6")]
    Text(Vec<u8>),
    #[prost(uint64, tag = "7")]
    Pointer(u64),
    #[prost(bytes, tag = "9")]
    Json(Vec<u8>),
    #[prost(uint64, tag = "17")]
    TextIid(u64),
}

#[derive(Clone, PartialEq, Message)]
pub struct GpuStage {
    #[prost(uint64, tag = "2")]
    pub duration_ns: u64,
    #[prost(uint64, tag = "14")]
    pub stage_iid: u64,
    #[prost(uint64, optional, tag = "20")]
    pub name_iid: Option<u64>,
    #[prost(message, optional, tag = "21")]
    pub launch: Option<Launch>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Launch {
    #[prost(message, repeated, tag = "3")]
    pub arguments: Vec<LaunchArgument>,
}

#[derive(Clone, PartialEq, Message)]
pub struct LaunchArgument {
    #[prost(uint64, optional, tag = "1")]
    pub name_iid: Option<u64>,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    #[prost(oneof = "LaunchValue", tags = "3, 4, 5, 6, 7")]
    pub value: Option<LaunchValue>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub enum LaunchValue {
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(uint64, tag = "4")]
    Uint(u64),
    #[prost(double, tag = "5")]
    Double(f64),
    #[prost(bytes, tag = "6")]
    Text(Vec<u8>),
    #[prost(uint64, tag = "7")]
    TextIid(u64),
}

#[derive(Clone, PartialEq, Message)]
pub struct Interned {
    #[prost(message, repeated, tag = "1")]
    pub categories: Vec<Entry>,
    #[prost(message, repeated, tag = "2")]
    pub event_names: Vec<Entry>,
    #[prost(message, repeated, tag = "3")]
    pub annotation_names: Vec<Entry>,
    #[prost(message, repeated, tag = "5")]
    pub functions: Vec<Entry>,
    #[prost(message, repeated, tag = "6")]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = "7")]
    pub callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = "17")]
    pub mapping_paths: Vec<Entry>,
    #[prost(message, repeated, tag = "18")]
    pub source_paths: Vec<Entry>,
    #[prost(message, repeated, tag = "19")]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "29")]
    pub strings: Vec<Entry>,
    #[prost(message, repeated, tag = "1001")]
    pub launch_names: Vec<Entry>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct PerfSample {
    #[prost(uint32, optional, tag = "1")]
    pub cpu: Option<u32>,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint32, tag = "3")]
    pub tid: u32,
    #[prost(uint64, tag = "4")]
    pub callstack_iid: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Callstack {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(uint64, repeated, tag = "2")]
    pub frame_iids: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Frame {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(uint64, tag = "2")]
    pub function_iid: u64,
    #[prost(uint64, tag = "3")]
    pub mapping_iid: u64,
    #[prost(uint64, tag = "5")]
    pub file_iid: u64,
    #[prost(uint32, tag = "6")]
    pub line: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(uint64, repeated, tag = "7")]
    pub path_iids: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub text: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Defaults {
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(uint32, optional, tag = "58")]
    pub clock: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, optional, tag = "5")]
    pub parent: Option<u64>,
    #[prost(message, optional, tag = "8")]
    pub counter: Option<CounterDescriptor>,
    #[prost(bytes = "vec", tag = "10")]
    pub static_name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ProcessDescriptor {
    #[prost(int64, tag = "1")]
    pub pid: i64,
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub command: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = "6")]
    pub name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ThreadDescriptor {
    #[prost(int64, tag = "1")]
    pub pid: i64,
    #[prost(int64, tag = "2")]
    pub tid: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CounterDescriptor {
    #[prost(int64, optional, tag = "4")]
    pub multiplier: Option<i64>,
    #[prost(bool, tag = "5")]
    pub is_incremental: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClockSnapshot {
    #[prost(message, repeated, tag = "1")]
    pub clocks: Vec<Clock>,
    #[prost(uint32, optional, tag = "2")]
    pub primary: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Clock {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint64, tag = "2")]
    pub timestamp: u64,
    #[prost(bool, tag = "3")]
    pub is_incremental: bool,
    #[prost(uint64, optional, tag = "4")]
    pub unit_ns: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Statistics {
    #[prost(message, repeated, tag = "1")]
    pub buffers: Vec<BufferStatistics>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BufferStatistics {
    #[prost(uint64, tag = "3")]
    pub chunks_overwritten: u64,
    #[prost(uint64, tag = "18")]
    pub chunks_discarded: u64,
    #[prost(uint64, tag = "19")]
    pub packet_loss: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ChromeEvents {
    #[prost(message, repeated, tag = "2")]
    pub metadata: Vec<Metadata>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(bytes = "vec", tag = "1")]
    pub name: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub text: Vec<u8>,
}

pub fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
