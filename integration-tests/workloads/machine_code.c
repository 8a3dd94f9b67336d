// Functions that are hard to patch, and functions that must not be. Prints what each returns.
#define _GNU_SOURCE
#include <complex.h>
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define FUNCTION(name, code) \
    long name(long); \
    __asm__(".text; .type " #name ", @function; " #name ": .cfi_startproc; " code "; .cfi_endproc; .size " #name ", . - " #name)

long counter = 5, (*pointer)(long);

FUNCTION(moved_load, "mov counter(%rip), %rax; add %rdi, %rax; ret");
FUNCTION(moved_immediate, "addq $3, counter(%rip); mov counter(%rip), %rax; ret");
FUNCTION(moved_branch, "test %edi, %edi; jz 1f; mov $11, %eax; ret; 1: mov $12, %eax; ret");
FUNCTION(moved_jump, "inc %rdi; jmp moved_load");
FUNCTION(moved_call, "push %rbx; call moved_load; pop %rbx; inc %rax; ret");
FUNCTION(moved_indirect_call, "push %rbx; call *pointer(%rip); pop %rbx; inc %rax; ret");
FUNCTION(moved_return, "lea 1(%rdi), %rax; ret");

FUNCTION(bad_short, "mov %edi, %eax; ret");
FUNCTION(bad_loop, "xor %eax, %eax; 1: add %rdi, %rax; dec %rdi; jg 1b; ret");
FUNCTION(bad_entered, "inc %rdi; .Lside: lea 7(%rdi), %rax; ret");
FUNCTION(moved_side_door, "add $100, %rdi; jmp .Lside");
FUNCTION(bad_table, "inc %edi; 1: dec %edi; and $1, %edi; lea 3f(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax;"
                    "jmp *%rax; 2: mov $9, %eax; ret; .pushsection .rodata; 3: .long 2b - 3b, 1b - 3b; .popsection");
FUNCTION(bad_label, "inc %edi; 1: dec %edi; jle 2f; jmp *3f(%rip); 2: mov $8, %eax; ret;"
                    ".pushsection .data; .p2align 3; 3: .quad 1b; .popsection");
FUNCTION(bad_data, "mov $6, %eax; ret; .byte 0x06, 0x07, 0xff, 0xff");
FUNCTION(bad_count, "mov %edi, %ecx; jrcxz 1f; nop; nop; 1: mov $4, %eax; ret");
FUNCTION(bad_part, ".cfi_def_cfa_offset 16; pop %rbx; mov $2, %eax; ret");
__asm__(".globl bad_start");
FUNCTION(bad_start, "nopl 0(%rax,%rax,1); nop; jmp _start");
FUNCTION(moved_to_part, "push %rbx; nop; nop; nop; nop; jmp bad_part");

__attribute__((noipa)) long bad_caller(long value) { return dladdr(__builtin_return_address(0), &(Dl_info){0}) + value; }
__attribute__((noipa)) void *bad_lookup(const char *name) { return dlsym(RTLD_NEXT, name); }

struct wide { long words[5]; };
__attribute__((noipa)) long double kept_x87(long double a, long double b) { return a * b + 0.1L; }
__attribute__((noipa)) long double complex kept_complex(long double a) { return a + 2 * a * I; }
__attribute__((noipa)) __int128 kept_pair(long a, long b) { return (__int128)a * b; }
__attribute__((noipa)) struct wide kept_memory(struct wide in, long a, long b, long c, long d, long e, long f) {
    return (struct wide){{in.words[4] + a, b * c, d, e, f}};
}

// The caller sets every register, and finds them all unchanged: each side of the call saw what the other left.
FUNCTION(kept_all, "nopl 0(%rax,%rax,1); nop; ret");
#define GENERAL "rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15"
#define LOW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define EACH(list, code, bytes) ".irp r," list ";" code "; .set at, at + " #bytes "; .endr;"
#define ROUND_TRIP(name, load, store) \
    FUNCTION(name, ".irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; .endr; mov %rdi, %rbp; .set at, 0;" \
             EACH(GENERAL, "mov at(%rbp), %\\r", 8) load "call kept_all; .set at, 4096;" \
             EACH(GENERAL, "mov %\\r, at(%rbp)", 8) store ".irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr; ret")
ROUND_TRIP(with_sse, EACH(LOW, "movups at(%rbp), %xmm\\r", 16), EACH(LOW, "movups %xmm\\r, at(%rbp)", 16));
ROUND_TRIP(with_avx, EACH(LOW, "vmovups at(%rbp), %ymm\\r", 32), EACH(LOW, "vmovups %ymm\\r, at(%rbp)", 32));
#define ALL LOW ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#define MASKS "0,1,2,3,4,5,6,7"
ROUND_TRIP(with_avx512, EACH(ALL, "vmovups at(%rbp), %zmm\\r", 64) EACH(MASKS, "kmovw at(%rbp), %k\\r", 2),
           EACH(ALL, "vmovups %zmm\\r, at(%rbp)", 64) EACH(MASKS, "kmovw %k\\r, at(%rbp)", 2));

static int keeps_registers(long (*round_trip)(long), int vector_bytes, int round) {
    static unsigned char bytes[8192];
    for (int at = 0; at < 4096; at++) bytes[at] = at * 7 + (at >> 8) + round;
    round_trip((long)bytes);
    return memcmp(bytes, bytes + 4096, 14 * 8 + vector_bytes) == 0;
}

int main(void) {
    pointer = moved_load;
    long (*all[])(long) = {moved_load, moved_immediate, moved_branch, moved_jump, moved_call, moved_indirect_call,
                           moved_return, moved_side_door, moved_to_part, bad_short, bad_loop, bad_entered, bad_table,
                           bad_label, bad_data, bad_count, bad_caller};
    for (unsigned at = 0; at < sizeof all / sizeof *all; at++) printf("%ld %ld\n", all[at](0), all[at](3));
    printf("%d\n", bad_lookup("puts") == dlsym(RTLD_NEXT, "puts"));
    // Enough rounds that the hooks take their slow path, for a new chunk, at entries and at exits.
    long kept = 0, sum = 0;
    long double real = 0;
    for (int round = 0; round < 3000; round++) {
        kept += keeps_registers(with_sse, 16 * 16, round);
        kept += !__builtin_cpu_supports("avx") || keeps_registers(with_avx, 16 * 32, round);
        kept += !__builtin_cpu_supports("avx512f") || keeps_registers(with_avx512, 32 * 64 + 16, round);
        real += kept_x87(round, 1.5L) + cimagl(kept_complex(round));
        sum += kept_pair(1L << 62, round) >> 64;
        sum += kept_memory((struct wide){{1, 2, 3, 4, 5}}, 1, 2, 3, 4, 5, round).words[round % 5];
        if (round % 7 == 0) sum += moved_return(round);
    }
    printf("%ld of 9000 kept, %ld, %.20Lg\n", kept, sum, real);
}
