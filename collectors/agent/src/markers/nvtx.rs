//! NVTX. Each copy of its header in the program loads us, and lets us fill its tables of functions.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::Mutex;

use libc::wchar_t;
use tracebus_abi::bytes;

use super::{Domain, end, entry, mark, name_thread, pop, push, start};
use crate::protocol::markers::Payload;
use crate::{config, sys};

type Ascii = *const c_char;
type Wide = *const wchar_t;
/// An `nvtxDomainHandle_t` of ours is a [`Domain`].
pub(super) type Handle = usize;

const TABLE_OF_CALLBACKS: u32 = 1;
const MODULE_CORE: c_int = 1;
const MODULE_CORE2: c_int = 5;

/// `NvtxExportTableCallbacks`.
#[repr(C)]
pub struct Callbacks {
    size: usize,
    module_table: Option<unsafe extern "C" fn(c_int, *mut *const *mut *const c_void, *mut u32) -> c_int>,
}

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    version_and_size: [u16; 2],
    category_and_colour: [u32; 3],
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: *const c_void,
}

/// `InitializeInjectionNvtx2`.
pub unsafe extern "C" fn initialize(export_table: unsafe extern "C" fn(u32) -> *const Callbacks) -> c_int {
    type Function = *const c_void;
    // NVIDIA's tool libraries mark their own work.
    if crate::hooks::libraries::is_tool_code(export_table as usize) {
        return 0;
    }
    let core = [
        (1, mark_ex as Function),
        (2, mark_text::<Ascii> as _),
        (3, mark_text::<Wide> as _),
        (4, start_ex as _),
        (5, start_text::<Ascii> as _),
        (6, start_text::<Wide> as _),
        (7, end_range as _),
        (8, push_ex as _),
        (9, push_text::<Ascii> as _),
        (10, push_text::<Wide> as _),
        (11, pop_range as _),
        (14, name_os_thread::<Ascii> as _),
        (15, name_os_thread::<Wide> as _),
    ];
    let with_domains = [
        (1, domain_mark as Function),
        (2, domain_start as _),
        (3, domain_end as _),
        (4, domain_push as _),
        (5, domain_pop as _),
        (10, register_string::<Ascii> as _),
        (11, register_string::<Wide> as _),
        (12, create_domain::<Ascii> as _),
        (13, create_domain::<Wide> as _),
    ];
    // SAFETY: NVTX hands out an array of pointers to its function pointers, and its highest index.
    unsafe {
        let table = export_table(TABLE_OF_CALLBACKS).as_ref().filter(|_| config::get().is_some());
        let Some(module_table) = table.and_then(|table| table.module_table) else { return 0 };
        for (module, functions) in [(MODULE_CORE, &core[..]), (MODULE_CORE2, &with_domains)] {
            let (mut slots, mut last) = (std::ptr::null(), 0);
            if module_table(module, &mut slots, &mut last) != 0 {
                for &(index, function) in functions.iter().filter(|(index, _)| *index <= last) {
                    (*slots.add(index as usize)).as_mut().into_iter().for_each(|slot| *slot = function);
                }
            }
        }
    }
    1
}

/// A string that is null, or ends in a 0.
trait Text: Copy {
    unsafe fn to_bytes<'a>(self) -> Cow<'a, [u8]>;
}

impl Text for Ascii {
    #[inline(always)]
    unsafe fn to_bytes<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the caller passes such a string.
        unsafe { bytes(self) }.into()
    }
}

impl Text for Wide {
    unsafe fn to_bytes<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: the caller passes such a string.
        let units = (0..).map_while(|at| unsafe { self.wrapping_add(at).as_ref() }.filter(|&&unit| unit != 0));
        let text: String =
            units.map(|&unit| char::from_u32(unit as _).unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
        text.into_bytes().into()
    }
}

#[inline(always)]
unsafe fn with_attributes<T>(domain: Handle, given: *const Attributes, act: impl Fn(Domain, &[u8], Payload) -> T) -> T {
    // SAFETY: the program passes null or valid attributes, whose types say what their unions hold.
    unsafe {
        let Some(&Attributes { payload_type, payload, message_type, message, .. }) = given.as_ref() else {
            return act(domain as Domain, b"", Payload::None);
        };
        let payload = match payload_type {
            1 => Payload::Uint(payload),
            2 => Payload::Int(payload as i64),
            3 => Payload::Float(f64::from_bits(payload)),
            4 => Payload::Uint((payload as u32).into()),
            5 => Payload::Int((payload as i32).into()),
            6 => Payload::Float(f32::from_bits(payload as u32).into()),
            _ => Payload::None,
        };
        let text = match message_type {
            1 | 3 => (message as Ascii).to_bytes(),
            2 => (message as Wide).to_bytes(),
            _ => Cow::default(),
        };
        act(domain as Domain, &text, payload)
    }
}

/// Defines the three forms of a call: with a text, with attributes, and with a domain too.
macro_rules! forms {
    ($($act:ident -> $result:ty: $text:ident, $ex:ident, $in_domain:ident;)*) => {$(
        unsafe extern "C" fn $text<T: Text>(text: T) -> $result {
            // SAFETY: NVTX's contract.
            $act(0, &unsafe { text.to_bytes() }, Payload::None)
        }

        unsafe extern "C" fn $ex(attributes: *const Attributes) -> $result {
            // SAFETY: NVTX's contract.
            unsafe { $in_domain(0, attributes) }
        }

        unsafe extern "C" fn $in_domain(domain: Handle, attributes: *const Attributes) -> $result {
            // SAFETY: NVTX's contract.
            unsafe { with_attributes(domain, attributes, $act) }
        }
    )*};
}

forms! {
    mark -> (): mark_text, mark_ex, domain_mark;
    start -> u64: start_text, start_ex, domain_start;
    push -> c_int: push_text, push_ex, domain_push;
}

extern "C" fn end_range(id: u64) {
    end(id);
}

pub(super) extern "C" fn domain_end(_: Handle, id: u64) {
    end(id);
}

extern "C" fn pop_range() -> c_int {
    pop(0)
}

pub(super) extern "C" fn domain_pop(domain: Handle) -> c_int {
    pop(domain as Domain)
}

/// Programs often pass `pthread_self()` where a tid is due.
unsafe extern "C" fn name_os_thread<T: Text>(id: u32, name: T) {
    // SAFETY: NVTX's contract; `pthread_self` cannot fail.
    unsafe { name_thread(if id == libc::pthread_self() as u32 { sys::tid() } else { id }, &name.to_bytes()) };
}

/// The handle is a copy of the text, which lasts as long as the process.
unsafe extern "C" fn register_string<T: Text>(_: Handle, text: T) -> Ascii {
    static COPIES: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    // SAFETY: NVTX's contract.
    let text = CString::new(unsafe { text.to_bytes() }).unwrap_or_default();
    // In a forked child, the thread that holds the lock may no longer exist.
    let Ok(mut copies) = COPIES.try_lock() else { return text.into_raw() };
    let copy = copies.get(&text).unwrap_or(&text).as_ptr();
    copies.insert(text);
    copy
}

unsafe extern "C" fn create_domain<T: Text>(name: T) -> Handle {
    // SAFETY: NVTX's contract.
    entry(&unsafe { name.to_bytes() }) as Handle
}
