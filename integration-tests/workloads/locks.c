// locks private|shared THREADS PAIRS
// Each thread locks and unlocks a mutex of its own, or one for all. Prints the nanoseconds per pair.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct worker {
    _Alignas(64) pthread_mutex_t mutex;
    long count;
    pthread_t thread;
    struct worker *target;
    double start_ns, end_ns;
    int index;
};

static pthread_barrier_t barrier;
static long pairs;

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void *work(void *argument) {
    struct worker *self = argument, *target = self->target;
    char name[32];
    snprintf(name, sizeof name, "worker-%d", self->index);
    pthread_setname_np(pthread_self(), name);
    pthread_barrier_wait(&barrier);
    self->start_ns = now_ns();
    for (long i = 0; i < pairs; i++) {
        pthread_mutex_lock(&target->mutex);
        target->count++;
        pthread_mutex_unlock(&target->mutex);
    }
    self->end_ns = now_ns();
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fprintf(stderr, "usage: locks private|shared THREADS PAIRS\n");
        return 2;
    }
    int shared = strcmp(argv[1], "shared") == 0, threads = atoi(argv[2]);
    pairs = atol(argv[3]);
    struct worker *workers = aligned_alloc(64, threads * sizeof *workers);
    pthread_barrier_init(&barrier, NULL, threads);
    for (int i = 0; i < threads; i++) {
        workers[i] = (struct worker){PTHREAD_MUTEX_INITIALIZER, .target = &workers[shared ? 0 : i], .index = i};
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i])) return 1;
    }
    double first_ns = 1e30, last_ns = 0;
    for (int i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        if (workers[i].start_ns < first_ns) first_ns = workers[i].start_ns;
        if (workers[i].end_ns > last_ns) last_ns = workers[i].end_ns;
    }
    long total = 0;
    for (int i = 0; i < threads; i++) total += workers[i].count;
    printf("%.2f\n", (last_ns - first_ns) / pairs);
    return total != threads * pairs;
}
