// parallel_locks N THREADS ITERATIONS
// Each worker computes Fibonacci numbers near N outside a shared mutex, and adds them up under it.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t totals_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t start;
static long n, iterations, total, additions;

static long fibonacci(long k) { return k < 2 ? k : fibonacci(k - 1) + fibonacci(k - 2); }

#define STIR(x) ((x) ^= (x) << 13, (x) ^= (x) >> 7, (x) ^= (x) << 17)
#define STIR_8(x) (STIR(x), STIR(x), STIR(x), STIR(x), STIR(x), STIR(x), STIR(x), STIR(x))

// For function tracing: one function of over 256 instructions, and one of 32 to 255.
__attribute__((noipa)) static unsigned long stir_long(unsigned long x) {
    return STIR_8(x), STIR_8(x), STIR_8(x), STIR_8(x), STIR_8(x), STIR_8(x);
}
__attribute__((noipa)) static unsigned long stir_short(unsigned long x) { return STIR_8(x); }

static void *work(void *index) {
    unsigned seed = 1 + (long)index;
    pthread_barrier_wait(&start);
    for (long i = 0; i < iterations; i++) {
        long value = fibonacci(n - 2 + rand_r(&seed) % 5);
        seed ^= stir_long(value) ^ stir_short(value);
        pthread_mutex_lock(&totals_lock);
        total += value, additions++;
        pthread_mutex_unlock(&totals_lock);
    }
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 4) return fputs("usage: parallel_locks N THREADS ITERATIONS\n", stderr), 2;
    long count = atol(argv[2]);
    pthread_t *threads = calloc(count, sizeof *threads);
    n = atol(argv[1]), iterations = atol(argv[3]);
    pthread_barrier_init(&start, NULL, count);
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, work, (void *)i)) return 1;
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
    printf("%ld in %ld additions\n", total, additions);
    return additions != count * iterations;
}
