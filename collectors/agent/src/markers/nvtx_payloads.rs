//! NVTX's extension for payloads. They are not decoded, but its calls share their ranges with the plain ones: a
//! range that one kind of call begins, the other may end. The payloads are the last arguments of each.

use std::ffi::{c_int, c_void};

use super::nvtx::{Handle, domain_end, domain_pop};
use super::{Domain, mark, push, start};
use crate::config;
use crate::hooks::libraries::is_tool_code;
use crate::protocol::markers::Payload;

const MODULE: u16 = 2;
/// The versions of the module that have these functions in these slots.
const VERSIONS: [u16; 2] = [0x0103, 0x0104];
/// The text is somewhere in the payload.
const NAME: &[u8] = b"[payload]";

type Function = *const c_void;

/// The start of `nvtxExtModuleInfo_t`.
#[repr(C)]
pub struct Module {
    version_and_size: [u16; 2],
    id: u16,
    version: u16,
    segment_count: usize,
    segments: *const Segment,
}

/// `nvtxExtModuleSegment_t`.
#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut Function,
}

/// `InitializeInjectionNvtxExtension`, which is called for each module. NVTX disables the slots that stay empty.
pub unsafe extern "C" fn initialize(module: &Module, caller: usize) -> c_int {
    if config::get().is_none() || is_tool_code(caller) {
        return 0;
    }
    if module.id == MODULE && VERSIONS.contains(&module.version) && module.segment_count > 0 {
        let functions = [
            (2, payload_mark as Function),
            (3, payload_push as _),
            (4, domain_pop as _),
            (5, payload_start as _),
            (6, domain_end as _),
            (7, is_enabled as _),
        ];
        // SAFETY: there is a segment, and it has this many slots.
        let slots = unsafe { std::slice::from_raw_parts_mut((*module.segments).slots, (*module.segments).slot_count) };
        for (index, function) in functions {
            slots.get_mut::<usize>(index).into_iter().for_each(|slot| *slot = function);
        }
    }
    1
}

extern "C" fn payload_mark(domain: Handle) {
    mark(domain as Domain, NAME, Payload::None);
}

extern "C" fn payload_push(domain: Handle) -> c_int {
    push(domain as Domain, NAME, Payload::None)
}

extern "C" fn payload_start(domain: Handle) -> u64 {
    start(domain as Domain, NAME, Payload::None)
}

extern "C" fn is_enabled(_: Handle) -> u8 {
    1
}
