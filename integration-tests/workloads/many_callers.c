// Calls one function from 270,000 places, and prints how often it ran.
#include <stdio.h>

long calls;
void call_all(void);

__attribute__((noipa)) void count(void) { calls++; }

__asm__(".text; call_all: push %rbx; .rept 270000; call count; .endr; pop %rbx; ret");

int main(void) {
    call_all();
    printf("%ld\n", calls);
}
