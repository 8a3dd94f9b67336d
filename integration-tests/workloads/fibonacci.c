// fibonacci N: prints the Nth number. fibonacci leaf N: prints the nanoseconds that each of N small calls took.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// Without this, the compiler turns half of the calls into a loop.
__attribute__((optimize("no-optimize-sibling-calls"), noinline)) long fib(int n) {
    return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

__attribute__((noipa)) long leaf(long value) { return value * 31 + 7; }

static inline __attribute__((always_inline)) int number(const char *text) { return atoi(text); }

int main(int argc, char **argv) {
    if (argc == 2) return printf("%ld\n", fib(number(argv[1]))) < 0;
    struct timespec start, end;
    long calls = number(argv[2]), value = 0;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (long call = 0; call < calls; call++) value = leaf(value & 0xffff);
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f\n", ((end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec)) / calls);
}
