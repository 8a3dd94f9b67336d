//! The entries of `cl_icd_dispatch` that the layer calls, each with its index, and the hooks that replace some.

#![allow(non_snake_case)]

use std::ffi::c_void;
use std::ptr::null_mut;

use super::work::{copy, fill, image_bytes, kernel, sizes, volume};
use super::{GetInfo, Handle, Sizes, Status, next, pending, queues};
use crate::gpu::Entry;

type Memory = *mut c_void;
type EventCallback = unsafe extern "C" fn(Handle, Status, *mut c_void);

/// A plain entry may name a hook that is written by hand; those of the other entries are defined here. A command also
/// takes a queue first, and a wait list and an event last; a map then takes a place for its status. After their `=>`
/// comes whether the call blocks, and what it makes the device do.
macro_rules! dispatch_table {
    (
        plain { $($p_index:literal $p_name:ident: $p_type:ty $(=> $p_hook:path)?;)* }
        waits { $($w_index:literal $w_name:ident($($w_argument:ident: $w_type:ty),*);)* }
        commands { $($index:literal $name:ident($($argument:ident: $type:ty),*) => $blocks:expr, $work:expr;)* }
        maps { $($m_index:literal $m_name:ident($($m_argument:ident: $m_type:ty),*) => $m_blocks:expr, $m_work:expr;)* }
    ) => {
        /// The functions of the next layer, or of the runtime.
        pub struct Next {
            $(pub $p_name: $p_type,)*
            $($w_name: unsafe extern "C" fn($($w_type),*) -> Status,)*
            $($name: unsafe extern "C" fn(Handle, $($type,)* u32, *const Handle, *mut Handle) -> Status,)*
            $($m_name: unsafe extern "C" fn(Handle, $($m_type,)* u32, *const Handle, *mut Handle, *mut Status) -> Memory,)*
        }

        impl Next {
            /// `None` if an entry is missing.
            pub unsafe fn read(table: &[*const c_void]) -> Option<Next> {
                // SAFETY: each entry has the signature that `CL/cl_icd.h` gives it.
                unsafe {
                    Some(Next {
                        $($p_name: entry(table, $p_index)?,)*
                        $($w_name: entry(table, $w_index)?,)*
                        $($name: entry(table, $index)?,)*
                        $($m_name: entry(table, $m_index)?,)*
                    })
                }
            }
        }

        /// The table must be one that [`Next::read`] accepts.
        pub fn install_hooks(table: &mut [*const c_void]) {
            $($(table[$p_index] = $p_hook as $p_type as *const c_void;)?)*
            $(table[$w_index] = $w_name as *const c_void;)*
            $(table[$index] = $name as *const c_void;)*
            $(table[$m_index] = $m_name as *const c_void;)*
        }

        $(unsafe extern "C" fn $w_name($($w_argument: $w_type),*) -> Status {
            // SAFETY: the program's arguments are passed on.
            pending::wait(dispatch_table!(@name $w_name), || unsafe { (next().$w_name)($($w_argument),*) })
        })*

        $(unsafe extern "C" fn $name(
            queue: Handle, $($argument: $type,)* waits: u32, list: *const Handle, event: *mut Handle,
        ) -> Status {
            // SAFETY: the program's arguments are passed on, and read only after the runtime accepted them.
            unsafe {
                let real = |event| (next().$name)(queue, $($argument,)* waits, list, event);
                pending::enqueue((dispatch_table!(@name $name), $blocks != 0), queue, event, real, || $work)
            }
        })*

        $(unsafe extern "C" fn $m_name(
            queue: Handle, $($m_argument: $m_type,)* waits: u32, list: *const Handle, event: *mut Handle,
            status_out: *mut Status,
        ) -> Memory {
            let (call, mut mapped) = ((dispatch_table!(@name $m_name), $m_blocks != 0), null_mut());
            // SAFETY: as above.
            unsafe {
                let real = |event| {
                    let mut status = 0;
                    mapped = (next().$m_name)(queue, $($m_argument,)* waits, list, event, &mut status);
                    status
                };
                let status = pending::enqueue(call, queue, event, real, || $m_work);
                status_out.as_mut().into_iter().for_each(|out| *out = status);
            }
            mapped
        })*
    };
    (@name $name:ident) => {{
        static NAME: Entry = Entry::new();
        NAME.get(|| stringify!($name))
    }};
}

/// `F` must be the type of the function at that index.
unsafe fn entry<F>(table: &[*const c_void], index: usize) -> Option<F> {
    // SAFETY: as the caller promises.
    table.get(index).filter(|entry| !entry.is_null()).map(|entry| unsafe { std::mem::transmute_copy(entry) })
}

dispatch_table! {
    plain {
        3 clGetDeviceInfo: GetInfo;
        9 clCreateCommandQueue: unsafe extern "C" fn(Handle, Handle, u64, *mut Status) -> Handle
            => queues::create_queue;
        12 clGetCommandQueueInfo: GetInfo => queues::queue_info;
        21 clGetImageInfo: GetInfo;
        39 clGetKernelInfo: GetInfo;
        42 clGetEventInfo: GetInfo;
        43 clRetainEvent: unsafe extern "C" fn(Handle) -> Status;
        44 clReleaseEvent: unsafe extern "C" fn(Handle) -> Status;
        45 clGetEventProfilingInfo: GetInfo => queues::profiling_info;
        81 clSetEventCallback: unsafe extern "C" fn(Handle, Status, EventCallback, *mut c_void) -> Status;
        123 clCreateCommandQueueWithProperties: unsafe extern "C" fn(Handle, Handle, *const u64, *mut Status) -> Handle
            => queues::create_queue_with;
    }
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
