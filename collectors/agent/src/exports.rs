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
        use $crate::markers::{nvtx, nvtx_payloads, roctx};

        #[used]
        #[unsafe(link_section = ".init_array")]
        static START: extern "C" fn() = process::start;
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static FINISH: extern "C" fn() = process::finish;

        $crate::export!(pthread_create => threads::pthread_create, caller in "r8" or "x4");
        $crate::export!(thrd_create => threads::thrd_create, caller in "rcx" or "x3");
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
        $crate::export!(mlockall => $crate::hooks::mlock::mlockall);
        $crate::export!(connect => $crate::hooks::armnn::connect);
        $crate::export!(
            _ZN5armnn8IRuntime9CreateRawERKNS0_15CreationOptionsE => $crate::hooks::armnn::create_runtime,
            caller in "rsi" or "x1"
        );
        #[cfg(target_arch = "x86_64")]
        $crate::export!(
            _ZN5armnn9profiling13BufferManager7ReserveEjRj => $crate::hooks::armnn::reserve_buffer,
            caller in "r8" or "x3"
        );
        $crate::export!(InitializeInjection => cuda::initialize);
        $crate::export!(cuptiSubscribe => cuda::handover::subscribe, caller in "rcx" or "x3");
        $crate::export!(cuptiSubscribe_v2 => cuda::handover::subscribe_v2, caller in "r8" or "x4");
        $crate::export!(cuptiActivityRegisterTimestampCallback => cuda::handover::register_clock, caller in "rsi" or "x1");
        $crate::export!(cuptiActivityRegisterCallbacks => cuda::handover::register_callbacks, caller in "rdx" or "x2");
        $crate::export!(rocprofiler_configure => rocm::configure);
        $crate::export!(InitializeInjectionNvtx2 => nvtx::initialize);
        $crate::export!(InitializeInjectionNvtxExtension => nvtx_payloads::initialize, caller in "rsi" or "x1");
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
        #[cfg(target_arch = "x86_64")]
        mod functions {
            use $crate::functions::{jumps, reported};

            $crate::export!(longjmp => jumps::longjmp);
            $crate::export!(_longjmp => jumps::_longjmp);
            $crate::export!(siglongjmp => jumps::siglongjmp);
            $crate::export!(__longjmp_chk => jumps::__longjmp_chk);
            $crate::export!(__cyg_profile_func_enter => reported::enter);
            $crate::export!(__cyg_profile_func_exit => reported::exit);
        }
    };
}

/// Exports hooks of one module under their own names. Each gets its caller in the register that follows its
/// arguments.
#[macro_export]
#[doc(hidden)]
macro_rules! export_with_caller {
    ($module:ident, $x86:literal or $arm:literal: $($name:ident)*) => {
        $($crate::export!($name => $crate::hooks::locks::$module::$name, caller in $x86 or $arm);)*
    };
}

/// The lock functions. Programs that are not traced for locks get a library without them, and pay nothing.
#[macro_export]
macro_rules! export_locks {
    () => {
        $crate::export_with_caller!(mutex, "rsi" or "x1": pthread_mutex_lock pthread_mutex_trylock pthread_mutex_unlock
            pthread_mutex_destroy mtx_lock mtx_trylock mtx_unlock);
        $crate::export_with_caller!(mutex, "rdx" or "x2": pthread_mutex_init pthread_mutex_timedlock mtx_init
            mtx_timedlock);
        $crate::export_with_caller!(mutex, "rcx" or "x3": pthread_mutex_clocklock);
        $crate::export!(dlclose => $crate::hooks::locks::unloading::dlclose);
        $crate::export!(mtx_destroy => $crate::hooks::locks::mutex::pthread_mutex_destroy);
        $crate::export_with_caller!(rwlock, "rsi" or "x1": pthread_rwlock_rdlock pthread_rwlock_wrlock
            pthread_rwlock_tryrdlock pthread_rwlock_trywrlock pthread_rwlock_unlock pthread_rwlock_destroy);
        $crate::export_with_caller!(rwlock, "rdx" or "x2": pthread_rwlock_init pthread_rwlock_timedrdlock
            pthread_rwlock_timedwrlock);
        $crate::export_with_caller!(rwlock, "rcx" or "x3": pthread_rwlock_clockrdlock pthread_rwlock_clockwrlock);
        $crate::export_with_caller!(spin, "rsi" or "x1": pthread_spin_lock pthread_spin_trylock pthread_spin_unlock
            pthread_spin_destroy);
        $crate::export_with_caller!(spin, "rdx" or "x2": pthread_spin_init);
        $crate::export_with_caller!(semaphore, "rsi" or "x1": sem_wait sem_trywait sem_post sem_destroy);
        $crate::export_with_caller!(semaphore, "rdx" or "x2": sem_timedwait);
        $crate::export_with_caller!(semaphore, "rcx" or "x3": sem_init sem_clockwait);
        $crate::export_with_caller!(waiting, "rsi" or "x1": pthread_cond_signal pthread_cond_broadcast cnd_signal
            cnd_broadcast pthread_barrier_wait);
        $crate::export_with_caller!(waiting, "rdx" or "x2": pthread_cond_wait cnd_wait pthread_join thrd_join);
        $crate::export_with_caller!(waiting, "rcx" or "x3": pthread_cond_timedwait cnd_timedwait);
        $crate::export_with_caller!(waiting, "r8" or "x4": pthread_cond_clockwait);

        #[cfg(target_arch = "x86_64")]
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn syscall() {
            use $crate::hooks::locks::futex;
            ::std::arch::naked_asm!(
                "cmp edi, {SYS_futex}", "jne 2f", "mov rdi, [rsp]", "jmp {futex}",
                "2:", "mov r11, [rip + {real}@GOTPCREL]", "mov r11, [r11]", "test r11, r11", "jz {early}", "jmp r11",
                SYS_futex = const futex::NUMBER,
                futex = sym futex::futex,
                real = sym futex::SYSCALL,
                early = sym futex::syscall,
            );
        }
    };
}
