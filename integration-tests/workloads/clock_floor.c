// A preloaded library that reads the clock around each lock and unlock, and does nothing else: the least that
// timing both calls can cost.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <x86intrin.h>

static int (*real_lock)(pthread_mutex_t *), (*real_unlock)(pthread_mutex_t *);
static volatile unsigned long long start, end;

__attribute__((constructor)) static void find(void) {
    real_lock = dlsym(RTLD_NEXT, "pthread_mutex_lock"), real_unlock = dlsym(RTLD_NEXT, "pthread_mutex_unlock");
}

static int timed(int (*real)(pthread_mutex_t *), pthread_mutex_t *mutex) {
    start = __rdtsc();
    int result = real(mutex);
    end = __rdtsc();
    return result;
}

int pthread_mutex_lock(pthread_mutex_t *mutex) { return timed(real_lock, mutex); }

int pthread_mutex_unlock(pthread_mutex_t *mutex) { return timed(real_unlock, mutex); }
