//! What the recorder prepares for a thread trace: the Sanitizer library's path, and the patch for each architecture.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use super::api::Sanitizer;
use crate::gpu::cuda::driver::toolkit_library;
use crate::gpu::library::{function_table, open, shown_path_of};
use crate::gpu::probe::Lack;

const SOURCE: &str = concat!(include_str!("patch.cu"), "\0");

function_table!(Nvrtc {
    nvrtcCreateProgram(*mut *mut c_void, *const u8, *const c_char, c_int, *const c_void, *const c_void);
    nvrtcCompileProgram(*mut c_void, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(*mut c_void, *mut usize);
    nvrtcGetProgramLog(*mut c_void, *mut u8);
    nvrtcGetCUBINSize(*mut c_void, *mut usize);
    nvrtcGetCUBIN(*mut c_void, *mut u8);
    nvrtcDestroyProgram(*mut *mut c_void);
});

pub fn find_sanitizer() -> Result<String, Lack> {
    let remedy = "install the CUDA toolkit and set CUDA_HOME, or `pip install nvidia-cuda-sanitizer-api`";
    let library =
        toolkit_library(&[c"libsanitizer-public.so"]).ok_or("libsanitizer-public.so was not found".to_owned());
    let api = library.and_then(Sanitizer::from_library).map_err(|why| (why, remedy))?;
    Ok(shown_path_of(api.sanitizerSubscribe as usize))
}

/// The name of an architecture's patch, in the folder that the recorder gives the agent.
pub fn patch_file(architecture: u64) -> String {
    format!("sm_{architecture}.cubin")
}

pub fn compile_patch(architecture: u64) -> Result<Vec<u8>, Lack> {
    let remedy = "install a CUDA toolkit that knows this GPU and set CUDA_HOME, or `pip install nvidia-cuda-nvrtc`";
    let library = toolkit_library(&[c"libnvrtc.so.13", c"libnvrtc.so.12"]);
    let library = library.ok_or("libnvrtc.so.13 and libnvrtc.so.12 were not found".to_owned());
    let api = library.and_then(Nvrtc::from_library).map_err(|why| (why, remedy))?;
    load_builtins(&api);
    let target = CString::new(format!("--gpu-architecture=sm_{architecture}")).unwrap_or_default();
    let options = [&target, c"--ptxas-options=--compile-as-tools-patch"];
    let (options, mut program, mut bytes) = (options.map(|option| option.as_ptr()), null_mut(), 0);
    // SAFETY: the strings end in NUL, and the output has the size that NVRTC asked for.
    unsafe {
        (api.nvrtcCreateProgram)(&mut program, SOURCE.as_ptr(), c"patch.cu".as_ptr(), 0, null(), null());
        let compiled = (api.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr()) == 0;
        let (measure, fetch) = if compiled {
            (api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
        } else {
            (api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog)
        };
        measure(program, &mut bytes);
        let mut output = vec![0; bytes];
        fetch(program, output.as_mut_ptr());
        (api.nvrtcDestroyProgram)(&mut program);
        if compiled {
            return Ok(output);
        }
        let log = String::from_utf8_lossy(&output);
        Err((format!("NVRTC cannot compile for sm_{architecture}: {}", log.trim_end_matches(['\0', '\n'])), remedy))
    }
}

/// NVRTC looks for them only on the loader's path, although they lie beside it.
fn load_builtins(api: &Nvrtc) {
    let folder = PathBuf::from(shown_path_of(api.nvrtcCreateProgram as usize)).with_file_name("");
    for file in folder.read_dir().into_iter().flatten().flatten() {
        if file.file_name().as_encoded_bytes().starts_with(b"libnvrtc-builtins.so.") {
            CString::new(file.path().into_os_string().into_vec()).iter().for_each(|path| _ = open(path, 0));
        }
    }
}
