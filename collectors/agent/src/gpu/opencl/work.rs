//! What a command makes the device do: the dictionary entry of its name, and its task.

use std::ptr::null_mut;

use super::{Handle, Sizes, intern_info, next};
use crate::gpu::intern;
use crate::protocol::gpu::{Kernel, Task};

const KERNEL_FUNCTION_NAME: u32 = 0x1190;
const IMAGE_ELEMENT_SIZE: u32 = 0x1111;

pub fn copy(name: &str, bytes: usize) -> (u32, Task) {
    (intern(name.as_bytes()), Task::Copy { bytes: bytes as u64, peers: None })
}

pub fn fill(bytes: usize) -> (u32, Task) {
    (intern(b"Memset"), Task::Memset { bytes: bytes as u64 })
}

pub unsafe fn kernel(kernel: Handle, grid: [u64; 3], workgroup: [u64; 3]) -> (u32, Task) {
    // SAFETY: the runtime accepted the kernel.
    let name = unsafe { intern_info(next().clGetKernelInfo, kernel, KERNEL_FUNCTION_NAME) };
    (name, Task::Kernel(Kernel { grid, workgroup: workgroup.map(|size| size as u32), ..Kernel::default() }))
}

/// All 0 for a null list.
pub unsafe fn sizes(axes: u32, list: Sizes) -> [u64; 3] {
    // SAFETY: the list has a size for each axis.
    let size = |axis: u32| if axis < axes { unsafe { *list.add(axis as usize) as u64 } } else { 1 };
    if list.is_null() { [0; 3] } else { [0, 1, 2].map(size) }
}

pub unsafe fn volume(region: Sizes) -> usize {
    // SAFETY: a region has three sizes.
    unsafe { sizes(3, region) }.into_iter().product::<u64>() as usize
}

pub unsafe fn image_bytes(image: Handle, region: Sizes) -> usize {
    let mut element_bytes = 0usize;
    // SAFETY: the runtime accepted the image and the region, and writes at most the size given.
    unsafe {
        (next().clGetImageInfo)(
            image,
            IMAGE_ELEMENT_SIZE,
            size_of::<usize>(),
            (&raw mut element_bytes).cast(),
            null_mut(),
        );
        element_bytes * volume(region)
    }
}
