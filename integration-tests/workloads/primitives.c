// primitives NAME: every kind of lock, waits on each, and deadlocks.
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <threads.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), _exit(99)
#define OWN_FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER, second = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_spinlock_t spin;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t semaphore, signal_only;
static mtx_t c11;
static atomic_int futex, started;

static int c11_routine(void *unused) { return 7; }

// Each function once, with the result that it has without a tracer.
static void each(void) {
    struct timespec past = {0, 0}, bad = {0, -1};
    cnd_t c11_condition;
    thrd_t thread;
    int result;
    CHECK(!pthread_mutex_timedlock(&mutex, &past) && pthread_mutex_clocklock(&mutex, CLOCK_MONOTONIC, &past) == ETIMEDOUT);
    CHECK(pthread_cond_timedwait(&condition, &mutex, &past) == ETIMEDOUT);
    CHECK(pthread_cond_clockwait(&condition, &mutex, CLOCK_MONOTONIC, &past) == ETIMEDOUT);
    CHECK(!pthread_cond_signal(&condition) && !pthread_cond_broadcast(&condition) && !pthread_mutex_unlock(&mutex));
    CHECK(!pthread_rwlock_rdlock(&rwlock) && !pthread_rwlock_tryrdlock(&rwlock));
    CHECK(!pthread_rwlock_timedrdlock(&rwlock, &past) && !pthread_rwlock_clockrdlock(&rwlock, CLOCK_MONOTONIC, &past));
    CHECK(pthread_rwlock_trywrlock(&rwlock) == EBUSY && pthread_rwlock_timedwrlock(&rwlock, &past) == ETIMEDOUT);
    for (int i = 0; i < 4; i++) CHECK(!pthread_rwlock_unlock(&rwlock));
    CHECK(pthread_rwlock_timedwrlock(&rwlock, &bad) == EINVAL && !pthread_rwlock_wrlock(&rwlock));
    CHECK(pthread_rwlock_clockwrlock(&rwlock, CLOCK_MONOTONIC, &past) == EDEADLK && !pthread_rwlock_unlock(&rwlock));
    CHECK(!pthread_spin_lock(&spin) && pthread_spin_trylock(&spin) == EBUSY && !pthread_spin_unlock(&spin));
    CHECK(sem_timedwait(&semaphore, &bad) == -1 && errno == EINVAL);
    errno = 1234;
    CHECK(!sem_wait(&semaphore) && errno == 1234 && sem_trywait(&semaphore) == -1 && errno == EAGAIN);
    CHECK(sem_timedwait(&semaphore, &past) == -1 && errno == ETIMEDOUT);
    CHECK(!sem_post(&semaphore) && !sem_clockwait(&semaphore, CLOCK_MONOTONIC, &past));
    CHECK(mtx_lock(&c11) == thrd_success && mtx_trylock(&c11) == thrd_busy && mtx_timedlock(&c11, &past) == thrd_timedout);
    CHECK(cnd_init(&c11_condition) == thrd_success && cnd_timedwait(&c11_condition, &c11, &past) == thrd_timedout);
    CHECK(cnd_signal(&c11_condition) == thrd_success && cnd_broadcast(&c11_condition) == thrd_success);
    CHECK(mtx_unlock(&c11) == thrd_success);
    CHECK(thrd_create(&thread, c11_routine, NULL) == thrd_success && thrd_join(thread, &result) == thrd_success && result == 7);
    CHECK(!pthread_barrier_init(&barrier, NULL, 1) && pthread_barrier_wait(&barrier) == PTHREAD_BARRIER_SERIAL_THREAD);
    CHECK(syscall(SYS_futex, &futex, FUTEX_WAIT_PRIVATE, 1, NULL) == -1 && errno == EAGAIN);
    CHECK(syscall(SYS_futex, &futex, FUTEX_WAKE_PRIVATE, 1) == 0 && syscall(SYS_getpid) == getpid());
}

static void futex_lock(void) {
    int free = 0;
    if (atomic_compare_exchange_strong(&futex, &free, 1)) return;
    while (atomic_exchange(&futex, 2)) syscall(SYS_futex, &futex, FUTEX_WAIT_PRIVATE, 2, NULL);
}

static void futex_unlock(void) {
    if (atomic_exchange(&futex, 0) == 2) syscall(SYS_futex, &futex, FUTEX_WAKE_PRIVATE, 1);
}

enum { MUTEX, WRITE, SPIN, SEMAPHORE, C11, FUTEX, SIGNAL, HEAP, READ };
static pthread_mutex_t *heap;

OWN_FRAME static void take(long kind) {
    if (kind == MUTEX || kind == HEAP) pthread_mutex_lock(kind == HEAP ? heap : &mutex);
    if (kind == WRITE) pthread_rwlock_wrlock(&rwlock);
    if (kind == READ) pthread_rwlock_rdlock(&rwlock);
    if (kind == SPIN) pthread_spin_lock(&spin);
    if (kind == SEMAPHORE || kind == SIGNAL) sem_wait(kind == SIGNAL ? &signal_only : &semaphore);
    if (kind == C11) mtx_lock(&c11);
    if (kind == FUTEX) futex_lock();
}

static void give(long kind) {
    if (kind == MUTEX || kind == HEAP) pthread_mutex_unlock(kind == HEAP ? heap : &mutex);
    if (kind == WRITE || kind == READ) pthread_rwlock_unlock(&rwlock);
    if (kind == SPIN) pthread_spin_unlock(&spin);
    if (kind == SEMAPHORE || kind == SIGNAL) sem_post(kind == SIGNAL ? &signal_only : &semaphore);
    if (kind == C11) mtx_unlock(&c11);
    if (kind == FUTEX) futex_unlock();
}

static pthread_t start(void *(*routine)(void *), long argument) {
    pthread_t thread;
    started = 0;
    CHECK(!pthread_create(&thread, NULL, routine, (void *)argument));
    while (!started) usleep(200);
    usleep(60000);
    return thread;
}

OWN_FRAME static void *waiter(void *kind) { return started = 1, take((long)kind), give((long)kind), NULL; }

OWN_FRAME static void holder(long kind) {
    if (kind != SIGNAL) take(kind);
    pthread_t thread = start(waiter, kind);
    give(kind), pthread_join(thread, NULL);
}

// Two readers are let in by one release.
static void readers(void) {
    take(WRITE);
    pthread_t first = start(waiter, READ), other = start(waiter, READ);
    give(WRITE), pthread_join(first, NULL), pthread_join(other, NULL);
}

// As in parking_lot, each thread sleeps on a futex of its own, and wakes the next.
static atomic_int parkers[2];

OWN_FRAME static void unpark(long index) { parkers[index] = 1, syscall(SYS_futex, &parkers[index], FUTEX_WAKE_PRIVATE, 1); }
OWN_FRAME static void lock_slow(long index) { syscall(SYS_futex, &parkers[index], FUTEX_WAIT_PRIVATE, 0, NULL); }
OWN_FRAME static void *queued(void *index) { return started = 1, lock_slow((long)index), index ? 0 : unpark(1), NULL; }

static void parked(void) {
    pthread_t first = start(queued, 0), other = start(queued, 1);
    usleep(300000), unpark(0), pthread_join(first, NULL), pthread_join(other, NULL);
}

OWN_FRAME static void make_first(void) { pthread_mutex_init(heap, NULL); }
OWN_FRAME static void make_second(void) { pthread_mutex_init(heap, NULL); }

// Four locks at one address.
static void reuse(void) {
    heap = malloc(sizeof *heap);
    make_first(), holder(HEAP), pthread_mutex_destroy(heap);
    make_second(), holder(HEAP), pthread_mutex_destroy(heap);
    for (int i = 0; i < 2; i++) *heap = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER, holder(HEAP), pthread_mutex_destroy(heap);
}

OWN_FRAME static void *second_then(void *kind) { return pthread_mutex_lock(&second), started = 1, take((long)kind), NULL; }

static void *sleep_for_good(void *unused) {
    static pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&own), started = 1;
    for (;;) pthread_cond_wait(&condition, &own);
}

static void *kill_later(void *unused) { return started = 1, usleep(400000), raise(SIGKILL), NULL; }

// The first thread holds one lock, and waits for `second` or for the end of a thread that has it and wants the first.
static void deadlock(long kind, long wanted, int by_join) {
    take(kind);
    pthread_t other = start(second_then, wanted);
    start(sleep_for_good, 0), start(kill_later, 0);
    by_join ? pthread_join(other, NULL) : pthread_mutex_lock(&second);
}

static void on_signal(int number) { usleep(100000); }

// While a waiter is held up in a signal handler, the mutex passes to a thread that never waited for it.
static void *barge(void *unused) { return take(MUTEX), started = 1, pthread_mutex_lock(&second), NULL; }

static void overtaken(void) {
    signal(SIGUSR1, on_signal), take(MUTEX);
    pthread_kill(start(second_then, MUTEX), SIGUSR1), usleep(20000), give(MUTEX);
    start(barge, 0), kill_later(NULL);
}

// A cancellation is acted on even where the wait would not block.
static void *cancel_self(void *unused) { return pthread_cancel(pthread_self()), started = 1, take(SEMAPHORE), NULL; }

static void cancel(void) {
    void *result;
    CHECK(!pthread_join(start(cancel_self, 0), &result) && result == PTHREAD_CANCELED);
    pthread_t blocked = start(waiter, SIGNAL);
    CHECK(!pthread_cancel(blocked) && !pthread_join(blocked, &result) && result == PTHREAD_CANCELED);
}

int main(int argc, char **argv) {
    const char *name = argv[1];
    pthread_spin_init(&spin, 0), sem_init(&semaphore, 0, 1), sem_init(&signal_only, 0, 0), mtx_init(&c11, mtx_timed);
    if (!strcmp(name, "each")) each();
    if (!strcmp(name, "waits"))
        for (long kind = MUTEX; kind <= SIGNAL; kind++) holder(kind);
    if (!strcmp(name, "readers")) readers();
    if (!strcmp(name, "parked")) parked();
    if (!strcmp(name, "reuse")) reuse();
    if (!strcmp(name, "cancel")) cancel();
    if (!strcmp(name, "mutexes")) deadlock(MUTEX, MUTEX, 0);
    if (!strcmp(name, "writer")) deadlock(WRITE, READ, 0);
    if (!strcmp(name, "reader")) deadlock(READ, WRITE, 0);
    if (!strcmp(name, "join")) deadlock(MUTEX, MUTEX, 1);
    if (!strcmp(name, "overtaken")) overtaken();
    if (!strcmp(name, "slow")) take(MUTEX), start(waiter, MUTEX), kill_later(NULL);
}
