// The hooks of hooks.rs, which fills in the names in braces.

.macro tracebus_function name
    .p2align 5
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    .cfi_startproc
.endm
.macro tracebus_end name
    .cfi_endproc
    .size \name, . - \name
.endm
.macro tracebus_push registers:vararg
    .irp register, \registers
    push \register
    .cfi_adjust_cfa_offset 8
    .endr
.endm
.macro tracebus_pop registers:vararg
    .irp register, \registers
    pop \register
    .cfi_adjust_cfa_offset -8
    .endr
.endm
.macro tracebus_open_frame registers:vararg
    tracebus_push rbp
    .cfi_offset rbp, -16
    mov rbp, rsp
    .cfi_def_cfa_register rbp
    .irp register, \registers
    push \register
    .endr
.endm
.macro tracebus_close_frame registers:vararg
    .irp register, \registers, rbp
    pop \register
    .endr
    .cfi_def_cfa rsp, 8
    .cfi_restore rbp
    ret
.endm
.macro tracebus_thread_in_r8
    mov r8, qword ptr fs:[0]
    add r8, qword ptr [rip + tracebus_thread@GOTTPOFF]
.endm
// Forgets the open calls at or below rdi, and leaves the depth in rcx.
.macro tracebus_prune
    mov rcx, [r8 + {depth}]
8:  jrcxz 9f
    cmp [r8 + rcx * 8 + {open} - 8], rdi
    ja 9f
    dec rcx
    jmp 8b
9:  mov [r8 + {depth}], rcx
.endm

.pushsection .text.tracebus_functions, "ax", @progbits

tracebus_function tracebus_enter
    .cfi_adjust_cfa_offset 8
    // The body, for the stub; and where to go from here, which is the body unless a stub is found.
    tracebus_push rax, rax, rcx, rdx, rsi, rdi, r8, r9
    tracebus_thread_in_r8
    cmp byte ptr [r8 + {inside_tool}], 0
    jne 5f
    lea rdi, [rsp + 72]
    mov rdx, [rip + {max_depth}]
    test rdx, rdx
    jnz 6f
2:  mov esi, [rax - 4]
    imul rcx, rsi, {slot_bytes}
    sub rax, rcx
    add esi, [rax - {body} - {slot_bytes} + {first_id}]
    shl rsi, 32
    mov r9, [rdi]
    lea rdx, [rip + tracebus_stubs]
    mov rax, r9
    sub rax, rdx
    cmp rax, {stubs_bytes}
    jb 7f
    mov rcx, r9
    shr rcx, 2
3:  and ecx, {bucket_mask}
    mov rax, [rip + {buckets}]
    mov eax, [rax + rcx * 4]
    test eax, eax
    jz 22f
    add rax, rdx
    inc ecx
    cmp [rax + {original}], r9
    jne 3b
4:  mov [rsp + 48], rax
    or rsi, {enter}
23: call .Ltracebus_write
5:  .cfi_remember_state
    tracebus_pop r9, r8, rdi, rsi, rdx, rcx
    add rsp, 16
    .cfi_adjust_cfa_offset -16
    tracebus_pop rax
    // Signals spare the 128 bytes below the stack pointer.
    jmp [rsp - 24]
    .cfi_restore_state
6:  tracebus_prune
    cmp rcx, rdx
    jae 5b
    mov [r8 + rcx * 8 + {open}], rdi
    inc rcx
    mov [r8 + {depth}], rcx
    jmp 2b
7:  or rsi, {tail}
    jmp 23b
22: lea rax, [rip + {make_stub}]
    call tracebus_slowly
    test rax, rax
    jnz 4b
    jmp 5b
tracebus_end tracebus_enter

tracebus_function tracebus_exit
    tracebus_push rax, rcx, rdx, rsi, rdi, r8, r9
    tracebus_thread_in_r8
    lea rdi, [rsp + 56]
    cmp qword ptr [r8 + {depth}], 0
    jne 3f
2:  mov esi, {exit}
    call .Ltracebus_write
    .cfi_remember_state
    tracebus_pop r9, r8, rdi, rsi, rdx, rcx, rax
    ret
    .cfi_restore_state
3:  tracebus_prune
    jmp 2b
tracebus_end tracebus_exit

// The usual path of `Thread::write`, for the head in rsi and the subject in rdi. Changes rax, rcx, rdx, r8 and r9.
tracebus_function tracebus_record
    tracebus_thread_in_r8
.Ltracebus_write:
    movzx eax, byte ptr [r8 + {busy}]
    or rax, [r8 + {deferred}]
    jnz 3f
    mov byte ptr [r8 + {busy}], 1
    mov rax, [rip + {slot}]
    mov rax, [rax + {slot_link}]
    cmp rax, [r8 + {link}]
    jne 2f
    mov rcx, [r8 + {used_words}]
    add rcx, 3
    cmp rcx, [r8 + {capacity_words}]
    ja 2f
    cmp byte ptr [rip + {uses_tsc}], 0
    je 5f
    rdtsc
    shl rdx, 32
    or rax, rdx
4:  mov r9, [r8 + {chunk}]
    lea r9, [r9 + rcx * 8 - 24]
    prefetchw [r9 + 768]
    mov [r9], rsi
    mov [r9 + 8], rdi
    mov [r9 + 16], rax
    mov rax, [r8 + {descriptor}]
    mov [rax + {committed_words}], ecx
    mov [r8 + {used_words}], rcx
    mov byte ptr [r8 + {busy}], 0
    ret
2:  mov byte ptr [r8 + {busy}], 0
3:  lea rax, [rip + {write}]
    jmp tracebus_slowly
5:  cmp byte ptr [rip + {has_plain_clock}], 0
    je 2b
    call tracebus_boottime
    jmp 4b
tracebus_end tracebus_record

// Changes rdx and r9, and gives the time in rax.
tracebus_function tracebus_boottime
    tracebus_open_frame rcx, rsi, rdi, r8, r10, r11
    sub rsp, 16
    and rsp, -16
    mov edi, {boottime}
    mov rsi, rsp
    call [rip + clock_gettime@GOTPCREL]
    imul rax, [rsp], 1000000000
    add rax, [rsp + 8]
    lea rsp, [rbp - 48]
    tracebus_close_frame r11, r10, r8, rdi, rsi, rcx
tracebus_end tracebus_boottime

// Calls the Rust function in rax with rdi and rsi, as the tool and with signals blocked. Changes only rax.
tracebus_function tracebus_slowly
    tracebus_open_frame rax, rdi, rsi, r8, rcx, rdx, r9, r10, r11
    movzx eax, byte ptr [r8 + {inside_tool}]
    push rax
    push {blocked_signals}
    mov edi, {block}
    mov rsi, rsp
    mov rdx, rsp
    mov r10d, 8
    mov eax, {sigprocmask}
    syscall
    mov byte ptr [r8 + {inside_tool}], 1
    mov rcx, [rip + {xsave_bytes}]
    sub rsp, 576
    sub rsp, rcx
    and rsp, -64
    jrcxz 2f
    xor edx, edx
    .irp offset, 512, 520, 528, 536, 544, 552, 560, 568
    mov [rsp + \offset], rdx
    .endr
    mov eax, {xsave_mask}
    xsave64 [rsp]
    jmp 3f
2:  fxsave64 [rsp]
3:  mov rdi, [rbp - 16]
    mov rsi, [rbp - 24]
    call [rbp - 8]
    mov [rbp - 8], rax
    mov rcx, [rip + {xsave_bytes}]
    jrcxz 4f
    xor edx, edx
    mov eax, {xsave_mask}
    xrstor64 [rsp]
    jmp 5f
4:  fxrstor64 [rsp]
5:  lea rsp, [rbp - 88]
    mov r8, [rbp - 32]
    mov al, [rsp + 8]
    mov [r8 + {inside_tool}], al
    mov edi, {set_mask}
    mov rsi, rsp
    xor edx, edx
    mov r10d, 8
    mov eax, {sigprocmask}
    syscall
    add rsp, 16
    tracebus_close_frame r11, r10, r9, rdx, rcx, r8, rsi, rdi, rax
tracebus_end tracebus_slowly

.popsection
