//! The calls that enqueue work or wait for it, each with its index in `cl_icd_dispatch`.

#![allow(non_snake_case)]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::{Handle, Status, intern_info, next, pending};
use crate::gpu::{Entry, intern};
use crate::protocol::gpu::{Kernel, Task};

type Sizes = *const usize;
type Memory = *mut c_void;

const KERNEL_FUNCTION_NAME: u32 = 0x1190;
const IMAGE_ELEMENT_SIZE: u32 = 0x1111;

static REAL: OnceLock<Vec<usize>> = OnceLock::new();

/// Calls the runtime's function at an index, with the types of the arguments given.
macro_rules! real {
    ($index:literal($($argument:ident: $type:ty),*) -> $result:ty) => {
        std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(
            REAL.get().expect("hooks are installed only after the table is read")[$index],
        )($($argument),*)
    };
}

/// Defines the hooks. A command also takes a queue first, and a wait list and an event last; a map then takes
/// a place for its status. After `=>` comes whether the call blocks, and what it makes the device do.
macro_rules! hooks {
    (
        waits { $($w_index:literal $w_name:ident($($w_argument:ident: $w_type:ty),*);)* }
        commands { $($index:literal $name:ident($($argument:ident: $type:ty),*) => $blocks:expr, $work:expr;)* }
        maps { $($m_index:literal $m_name:ident($($m_argument:ident: $m_type:ty),*) => $m_blocks:expr, $m_work:expr;)* }
    ) => {
        $(unsafe extern "C" fn $w_name($($w_argument: $w_type),*) -> Status {
            // SAFETY: the program's arguments are passed on.
            pending::wait(hooks!(@name $w_name), || unsafe { real!($w_index($($w_argument: $w_type),*) -> Status) })
        })*

        $(unsafe extern "C" fn $name(
            queue: Handle, $($argument: $type,)* waits: u32, list: *const Handle, event: *mut Handle,
        ) -> Status {
            // SAFETY: the program's arguments are passed on, and read only after the runtime accepted them.
            unsafe {
                let real = |event| real!($index(
                    queue: Handle, $($argument: $type,)* waits: u32, list: *const Handle, event: *mut Handle
                ) -> Status);
                pending::enqueue((hooks!(@name $name), $blocks != 0), queue, event, real, || $work)
            }
        })*

        $(unsafe extern "C" fn $m_name(
            queue: Handle, $($m_argument: $m_type,)* waits: u32, list: *const Handle, event: *mut Handle,
            status_out: *mut Status,
        ) -> Memory {
            let mut mapped = null_mut();
            // SAFETY: as above.
            unsafe {
                let real = |event| {
                    let mut status = 0;
                    let place = &raw mut status;
                    mapped = real!($m_index(
                        queue: Handle, $($m_argument: $m_type,)* waits: u32, list: *const Handle, event: *mut Handle,
                        place: *mut Status
                    ) -> Memory);
                    status
                };
                let status = pending::enqueue((hooks!(@name $m_name), $m_blocks != 0), queue, event, real, || $m_work);
                status_out.as_mut().into_iter().for_each(|out| *out = status);
            }
            mapped
        })*

        pub fn install_hooks(real: &[*const c_void], ours: &mut [*const c_void]) {
            REAL.get_or_init(|| real.iter().map(|&function| function as usize).collect());
            let hooks = [
                $(($w_index, $w_name as *const c_void),)*
                $(($index, $name as *const c_void),)*
                $(($m_index, $m_name as *const c_void),)*
            ];
            for (index, hook) in hooks {
                ours.get_mut::<usize>(index).filter(|entry| !entry.is_null()).into_iter().for_each(|entry| *entry = hook);
            }
        }
    };
    (@name $name:ident) => {{
        static NAME: Entry = Entry::new();
        NAME.get(|| stringify!($name))
    }};
}

hooks! {
    waits {
        41 clWaitForEvents(count: u32, events: *const Handle);
        47 clFinish(queue: Handle);
    }
    commands {
        48 clEnqueueReadBuffer(buffer: Handle, block: u32, at: usize, size: usize, to: Memory)
            => block, copy("Memcpy DtoH", size);
        49 clEnqueueWriteBuffer(buffer: Handle, block: u32, at: usize, size: usize, from: Memory)
            => block, copy("Memcpy HtoD", size);
        50 clEnqueueCopyBuffer(from: Handle, to: Handle, from_at: usize, to_at: usize, size: usize)
            => 0, copy("Memcpy DtoD", size);
        51 clEnqueueReadImage(image: Handle, block: u32, at: Sizes, region: Sizes, row: usize, slice: usize, to: Memory)
            => block, copy("Memcpy DtoH", image_bytes(image, region));
        52 clEnqueueWriteImage(image: Handle, block: u32, at: Sizes, region: Sizes, row: usize, slice: usize, from: Memory)
            => block, copy("Memcpy HtoD", image_bytes(image, region));
        53 clEnqueueCopyImage(image: Handle, to: Handle, from_at: Sizes, to_at: Sizes, region: Sizes)
            => 0, copy("Memcpy DtoD", image_bytes(image, region));
        54 clEnqueueCopyImageToBuffer(image: Handle, to: Handle, from_at: Sizes, region: Sizes, to_at: usize)
            => 0, copy("Memcpy DtoD", image_bytes(image, region));
        55 clEnqueueCopyBufferToImage(from: Handle, image: Handle, from_at: usize, to_at: Sizes, region: Sizes)
            => 0, copy("Memcpy DtoD", image_bytes(image, region));
        58 clEnqueueUnmapMemObject(object: Handle, mapped: Memory)
            => 0, copy("Unmap HtoD", 0);
        59 clEnqueueNDRangeKernel(program: Handle, axes: u32, offset: Sizes, global: Sizes, local: Sizes)
            => 0, kernel(program, sizes(axes, global), sizes(axes, local));
        60 clEnqueueTask(program: Handle)
            => 0, kernel(program, [1; 3], [1; 3]);
        86 clEnqueueReadBufferRect(buffer: Handle, block: u32, at: Sizes, host_at: Sizes, region: Sizes,
            row: usize, slice: usize, host_row: usize, host_slice: usize, to: Memory)
            => block, copy("Memcpy DtoH", volume(region));
        87 clEnqueueWriteBufferRect(buffer: Handle, block: u32, at: Sizes, host_at: Sizes, region: Sizes,
            row: usize, slice: usize, host_row: usize, host_slice: usize, from: Memory)
            => block, copy("Memcpy HtoD", volume(region));
        88 clEnqueueCopyBufferRect(from: Handle, to: Handle, from_at: Sizes, to_at: Sizes, region: Sizes,
            from_row: usize, from_slice: usize, to_row: usize, to_slice: usize)
            => 0, copy("Memcpy DtoD", volume(region));
        102 clEnqueueFillBuffer(buffer: Handle, pattern: Memory, pattern_size: usize, at: usize, size: usize)
            => 0, fill(size);
        103 clEnqueueFillImage(image: Handle, colour: Memory, at: Sizes, region: Sizes)
            => 0, fill(image_bytes(image, region));
        129 clEnqueueSVMMemcpy(block: u32, to: Memory, from: Memory, size: usize)
            => block, copy("Memcpy SVM", size);
        130 clEnqueueSVMMemFill(to: Memory, pattern: Memory, pattern_size: usize, size: usize)
            => 0, fill(size);
        131 clEnqueueSVMMap(block: u32, flags: u64, shared: Memory, size: usize)
            => block, copy("Map DtoH", size);
        132 clEnqueueSVMUnmap(shared: Memory)
            => 0, copy("Unmap HtoD", 0);
    }
    maps {
        56 clEnqueueMapBuffer(buffer: Handle, block: u32, flags: u64, at: usize, size: usize)
            => block, copy("Map DtoH", size);
        57 clEnqueueMapImage(image: Handle, block: u32, flags: u64, at: Sizes, region: Sizes, row: Memory, slice: Memory)
            => block, copy("Map DtoH", image_bytes(image, region));
    }
}

fn copy(name: &str, bytes: usize) -> (u32, Task) {
    (intern(name.as_bytes()), Task::Copy { bytes: bytes as u64, peers: None })
}

fn fill(bytes: usize) -> (u32, Task) {
    (intern(b"Memset"), Task::Memset { bytes: bytes as u64 })
}

unsafe fn kernel(kernel: Handle, grid: [u64; 3], workgroup: [u64; 3]) -> (u32, Task) {
    // SAFETY: the runtime accepted the kernel.
    let name = unsafe { intern_info(next().kernel_info, kernel, KERNEL_FUNCTION_NAME) };
    (name, Task::Kernel(Kernel { grid, workgroup: workgroup.map(|size| size as u32), ..Kernel::default() }))
}

/// All 0 for a null list.
unsafe fn sizes(axes: u32, list: Sizes) -> [u64; 3] {
    // SAFETY: the list has a size for each axis.
    let size = |axis: u32| if axis < axes { unsafe { *list.add(axis as usize) as u64 } } else { 1 };
    if list.is_null() { [0; 3] } else { [0, 1, 2].map(size) }
}

unsafe fn volume(region: Sizes) -> usize {
    // SAFETY: a region has three sizes.
    unsafe { sizes(3, region) }.into_iter().product::<u64>() as usize
}

unsafe fn image_bytes(image: Handle, region: Sizes) -> usize {
    let mut element_bytes = 0usize;
    // SAFETY: the runtime accepted the image and the region, and writes at most the size given.
    unsafe {
        (next().image_info)(image, IMAGE_ELEMENT_SIZE, size_of::<usize>(), (&raw mut element_bytes).cast(), null_mut());
        element_bytes * volume(region)
    }
}
