//! The objects in rocprofv3's JSON, as far as they are read.

use serde::Deserialize;

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Handle {
    pub handle: u64,
}

#[derive(Deserialize)]
pub struct Metadata {
    pub pid: i64,
    #[serde(default)]
    pub node: Node,
    #[serde(default)]
    pub command: Vec<String>,
}

#[derive(Default, Deserialize)]
pub struct Node {
    pub hostname: String,
}

#[derive(Deserialize)]
pub struct Agent {
    pub id: Handle,
    pub logical_node_id: i64,
    #[serde(default)]
    pub product_name: String,
}

#[derive(Deserialize)]
pub struct Operations {
    pub operations: Vec<String>,
}

#[derive(Deserialize)]
pub struct Symbol {
    pub kernel_id: u64,
    pub kernel_name: String,
    pub formatted_kernel_name: Option<String>,
    pub arch_vgpr_count: Option<i64>,
    pub accum_vgpr_count: Option<i64>,
    pub sgpr_count: Option<i64>,
}

#[derive(Deserialize)]
pub struct MarkerText {
    pub key: u64,
    pub value: String,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Size {
    pub x: i64,
    pub y: i64,
    pub z: i64,
}

#[derive(Deserialize)]
pub struct Dispatch {
    pub agent_id: Handle,
    pub queue_id: Handle,
    pub kernel_id: u64,
    pub dispatch_id: Option<i64>,
    pub private_segment_size: Option<i64>,
    pub group_segment_size: Option<i64>,
    pub workgroup_size: Size,
    pub grid_size: Size,
}

#[derive(Deserialize)]
pub struct Correlation {
    pub internal: u64,
}

#[derive(Deserialize)]
pub struct Record {
    pub kind: usize,
    #[serde(default)]
    pub operation: usize,
    pub thread_id: i64,
    pub correlation_id: Correlation,
    pub start_timestamp: i64,
    pub end_timestamp: i64,
    pub dispatch_info: Option<Dispatch>,
    pub stream_id: Option<Handle>,
    pub src_agent_id: Option<Handle>,
    pub dst_agent_id: Option<Handle>,
    #[serde(alias = "allocation_size")]
    pub bytes: Option<i64>,
}
