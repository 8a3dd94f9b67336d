//! From `cupti_pcsampling.h`.

use std::ffi::c_char;

use crate::gpu::cuda::parameters::{Handle, parameters};
use crate::gpu::library::function_table;

pub const PERIOD: u32 = 1;
pub const REASONS: u32 = 2;
pub const COLLECTION_MODE: u32 = 5;
pub const START_STOP_CONTROL: u32 = 6;
pub const DATA_BUFFER: u32 = 8;
pub const CONTINUOUS: u64 = 1;
pub const SERIALIZED: u64 = 2;
pub const REASON_BYTES: usize = 128;

#[repr(C)]
pub struct Attribute {
    pub which: u32,
    pub status: u32,
    pub value: [u64; 3],
}

/// `CUpti_PCSamplingData`.
#[repr(C)]
#[derive(Default)]
pub struct Data {
    pub bytes: usize,
    pub capacity: usize,
    pub samples: u64,
    pub dropped: u64,
    pub count: usize,
    pub remaining: usize,
    pub range: u64,
    pub places: *mut Place,
    pub samples_of_the_driver: u64,
    pub hardware_full: u8,
}

/// `CUpti_PCSamplingPCData`.
#[repr(C)]
#[derive(Default)]
pub struct Place {
    pub bytes: usize,
    pub cubin: u64,
    pub pc: u64,
    pub function_index: u32,
    pub padding: u32,
    pub function: *const c_char,
    pub count: usize,
    /// Pairs of a reason's index and its samples.
    pub reasons: *mut [u32; 2],
    pub correlation: u32,
}

parameters! {
    cuptiPCSamplingEnable(Enable { context: Handle });
    cuptiPCSamplingGetNumStallReasons(ReasonCount { context: Handle, count: *mut usize });
    cuptiPCSamplingGetStallReasons(Reasons { context: Handle, count: usize, indices: *mut u32, names: *const *mut u8 });
    cuptiPCSamplingSetConfigurationAttribute(Configure { context: Handle, count: usize, attributes: *mut Attribute });
    cuptiPCSamplingStart(Start { context: Handle });
    cuptiPCSamplingStop(Stop { context: Handle });
    cuptiPCSamplingGetData(GetData { context: Handle, data: *mut Data });
    cuptiPCSamplingDisable(Disable { context: Handle });
}

#[repr(C)]
pub struct Checksum {
    pub bytes: usize,
    pub cubin_bytes: usize,
    pub cubin: *const u8,
    pub checksum: u64,
}

#[repr(C)]
#[derive(Default)]
pub struct Correlation {
    pub bytes: usize,
    pub cubin: *const u8,
    pub function: *const c_char,
    pub cubin_bytes: usize,
    pub line: u32,
    pub pc: u64,
    /// The caller frees both.
    pub file: *mut c_char,
    pub folder: *mut c_char,
}

function_table!(Lines {
    cuptiGetCubinCrc(*mut Checksum);
    cuptiGetSassToSourceCorrelation(*mut Correlation);
});
