//! The symbols of the injected library.
//!
//! They are macros so that only the generated library has them: a recorder that exported
//! `pthread_mutex_lock` would trace itself. Each symbol is a jump to its hook, which has the real signature.

/// Exports `$name` as a jump to `$hook`. With `caller`, the return address goes into the register named,
/// as one more argument.
#[macro_export]
#[doc(hidden)]
macro_rules! export {
    ($name:ident => $hook:path $(, caller in $x86:literal or $arm:literal)?) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            ::std::arch::naked_asm!($(concat!("mov ", $x86, ", [rsp]"),)? "jmp {}", sym $hook);
            #[cfg(target_arch = "aarch64")]
            ::std::arch::naked_asm!($(concat!("mov ", $arm, ", x30"),)? "b {}", sym $hook);
        }
    };
}

/// Exports a function of the `execl` family, whose hook takes the variable arguments as one list.
#[macro_export]
#[doc(hidden)]
macro_rules! export_list_exec {
    ($name:ident => $hook:path) => {
        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            // The arguments in registers go on the stack just below those already there.
            ::std::arch::naked_asm!(
                "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "mov rsi, rsp", "push rax",
                "call {}",
                "pop rcx", "add rsp, 40", "push rcx", "ret",
                sym $hook,
            );
        }
    };
}

/// Everything but the lock functions.
#[macro_export]
macro_rules! export_agent {
    () => {
        use $crate::gpu::{cuda, opencl, rocm};
        use $crate::hooks::{process, threads};
        use $crate::markers::{nvtx, roctx};

        #[used]
        #[unsafe(link_section = ".init_array")]
        static START: extern "C" fn() = process::start;
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static FINISH: extern "C" fn() = process::finish;

        $crate::export!(pthread_create => threads::pthread_create, caller in "r8" or "x4");
        $crate::export!(thrd_create => threads::thrd_create);
        $crate::export!(pthread_setname_np => threads::pthread_setname_np);
        $crate::export!(execv => process::execv);
        $crate::export!(execvp => process::execvp);
        $crate::export!(execve => process::execve);
        $crate::export!(execvpe => process::execvpe);
        $crate::export!(fexecve => process::fexecve);
        $crate::export_list_exec!(execl => process::execv);
        $crate::export_list_exec!(execlp => process::execvp);
        $crate::export_list_exec!(execle => process::execle);
        $crate::export!(posix_spawn => process::posix_spawn);
        $crate::export!(posix_spawnp => process::posix_spawnp);
        $crate::export!(system => process::system);
        $crate::export!(popen => process::popen);
        $crate::export!(_exit => process::_exit);
        $crate::export!(_Exit => process::_exit);
        $crate::export!(InitializeInjection => cuda::initialize);
        $crate::export!(cuptiSubscribe => cuda::subscribe, caller in "rcx" or "x3");
        $crate::export!(cuptiActivityRegisterCallbacks => cuda::register_callbacks, caller in "rdx" or "x2");
        $crate::export!(rocprofiler_configure => rocm::configure);
        $crate::export!(InitializeInjectionNvtx2 => nvtx::initialize);
        $crate::export!(roctxMarkA => roctx::mark);
        $crate::export!(roctxRangePushA => roctx::push);
        $crate::export!(roctxRangePop => roctx::pop);
        $crate::export!(roctxRangeStartA => roctx::start);
        $crate::export!(roctxRangeStop => roctx::stop);
        $crate::export!(roctxNameOsThread => roctx::name_thread);
        $crate::export!(roctxGetThreadId => roctx::thread_id);
        $crate::export!(roctxProfilerPause => roctx::pause);
        $crate::export!(roctxProfilerResume => roctx::resume);
        $crate::export!(clGetLayerInfo => opencl::layer_info);
        $crate::export!(clInitLayer => opencl::initialize);
        $crate::export!(clInitLayerWithProperties => opencl::initialize);
        $crate::export!(clDeinitLayer => opencl::finalize);
    };
}

/// The lock functions. Programs that are not traced for locks get a library without them, and pay nothing.
#[macro_export]
macro_rules! export_locks {
    () => {
        use $crate::hooks::locks;

        $crate::export!(pthread_mutex_lock => locks::pthread_mutex_lock, caller in "rsi" or "x1");
        $crate::export!(pthread_mutex_trylock => locks::pthread_mutex_trylock, caller in "rsi" or "x1");
        $crate::export!(pthread_mutex_unlock => locks::pthread_mutex_unlock, caller in "rsi" or "x1");
        $crate::export!(pthread_mutex_timedlock => locks::pthread_mutex_timedlock, caller in "rdx" or "x2");
        $crate::export!(pthread_mutex_clocklock => locks::pthread_mutex_clocklock, caller in "rcx" or "x3");
        $crate::export!(pthread_cond_wait => locks::pthread_cond_wait, caller in "rdx" or "x2");
        $crate::export!(pthread_cond_timedwait => locks::pthread_cond_timedwait, caller in "rcx" or "x3");
        $crate::export!(pthread_cond_clockwait => locks::pthread_cond_clockwait, caller in "r8" or "x4");
    };
}
