// scenarios NAME [ARGUMENT]: programs that are hard on a tracer. Each says how many locks it takes.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) \
    if (!(condition)) fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), _exit(99)

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static char *self;

static void pairs(long count) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    for (long i = 0; i < count; i++) pthread_mutex_lock(&own), pthread_mutex_unlock(&own);
}

static pthread_t start(void *(*routine)(void *), long argument) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small), pthread_attr_setstacksize(&small, 256 << 10);
    CHECK(pthread_create(&thread, &small, routine, (void *)argument) == 0);
    return thread;
}

static void *do_pairs(void *count) { return pairs((long)count), NULL; }

static void *take_shared(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return unused;
}

// glibc sets the lock word to 2 when someone waits.
static void await_waiter(void) {
    while (*(volatile int *)&mutex != 2) usleep(200);
}

static void reap(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// 1000 pairs; then it dies holding a lock that another thread waits for.
static void die(const char *how) {
    pairs(1000);
    pthread_mutex_lock(&mutex);
    start(take_shared, 0);
    await_waiter();
    if (!strcmp(how, "kill")) raise(SIGKILL);
    if (!strcmp(how, "segfault")) *(volatile int *)NULL = 0;
    if (!strcmp(how, "abort")) abort();
    _exit(7);
}

// 100 pairs in each of 11 places.
static void tree(void) {
    char *child[] = {self, "pairs", "100", NULL};
    pairs(100);
    pthread_t busy = start(do_pairs, 100);
    pid_t pid = fork();
    if (!pid) pairs(100), exit(0);
    reap(pid), pthread_join(busy, NULL);
    if (!(pid = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0))) pairs(100), syscall(SYS_exit_group, 0);
    reap(pid);
    if (!(pid = vfork())) execv("/no/such/program", child), execv(self, child), _exit(1);
    reap(pid);
    CHECK(posix_spawn(&pid, self, NULL, NULL, child, environ) == 0);
    reap(pid);
    if (!(pid = fork())) pairs(100), execle(self, self, "pairs", "100", "a", "b", "c", "d", "e", NULL, environ);
    reap(pid);
    for (int file = 3; file < 1024; file++) close(file);
    if (!(pid = fork())) pairs(100), _exit(0);
    reap(pid);
    pairs(100);
    CHECK(execl("/no/such/program", "x", NULL) == -1 && errno == ENOENT);
    execlp(self, self, "pairs", "100", NULL);
}

static void *hold_slowly(void *unused) {
    pthread_mutex_lock(&mutex);
    usleep(20000);
    pthread_mutex_unlock(&mutex);
    return unused;
}

// One wait of at least 50 ms, after which the waiter holds the lock for 20 ms; and 1000 pairs with no wait.
static void contend(void) {
    pairs(1000);
    pthread_mutex_lock(&mutex);
    pthread_t waiter = start(hold_slowly, 0);
    pthread_setname_np(waiter, "waiter");
    await_waiter();
    CHECK(usleep(50000) == 0);
    pthread_mutex_unlock(&mutex);
    pthread_join(waiter, NULL);
}

static void unlock_shared(void *unused) { pthread_mutex_unlock(&mutex); }

static void *wait_forever(void *unused) {
    pthread_mutex_lock(&mutex);
    pthread_barrier_wait(&barrier);
    pthread_cleanup_push(unlock_shared, NULL);
    for (;;) pthread_cond_wait(&condition, &mutex);
    pthread_cleanup_pop(0);
    return unused;
}

// A thread is cancelled after 200 ms in a condition wait.
static void cancel(void) {
    void *result;
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_t waiter = start(wait_forever, 0);
    pthread_barrier_wait(&barrier), usleep(200000);
    pthread_cancel(waiter), pthread_join(waiter, &result);
    CHECK(result == PTHREAD_CANCELED && pthread_mutex_trylock(&mutex) == 0);
    pthread_mutex_unlock(&mutex);
}

static void init_mutex(int type, int robust) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, type), pthread_mutexattr_setrobust(&attributes, robust);
    pthread_mutex_init(&mutex, &attributes);
}

static void *lock_and_leave(void *unused) { return pthread_mutex_lock(&mutex), unused; }

// Checks the results that special mutexes give.
static void special(void) {
    errno = 1234;
    init_mutex(PTHREAD_MUTEX_RECURSIVE, PTHREAD_MUTEX_STALLED);
    CHECK(!pthread_mutex_lock(&mutex) && !pthread_mutex_lock(&mutex) && !pthread_mutex_trylock(&mutex));
    for (int i = 0; i < 3; i++) CHECK(!pthread_mutex_unlock(&mutex));
    init_mutex(PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_STALLED);
    CHECK(!pthread_mutex_lock(&mutex) && pthread_mutex_lock(&mutex) == EDEADLK);
    CHECK(pthread_mutex_trylock(&mutex) == EBUSY && errno == 1234);
    CHECK(!pthread_mutex_unlock(&mutex) && pthread_mutex_unlock(&mutex) == EPERM);
    init_mutex(PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST);
    pthread_join(start(lock_and_leave, 0), NULL);
    CHECK(pthread_mutex_lock(&mutex) == EOWNERDEAD && !pthread_mutex_unlock(&mutex));
    for (int i = 0; i < 2; i++) CHECK(pthread_mutex_lock(&mutex) == ENOTRECOVERABLE);
}

static pthread_key_t key;

static void destroy_key(void *value) { pairs(10), pthread_setspecific(key, value); }

static void *set_key(void *unused) { return pthread_setspecific(key, &key), unused; }

// 10 pairs before main, and 10 in each of the four rounds of a key's destructor.
__attribute__((constructor)) static void before_main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "edges")) pairs(10);
}

static void *gather(void *unused) { return pthread_barrier_wait(&barrier), take_shared(unused); }

// One pair on each of many threads that are alive at once.
static void crowd(int count) {
    pthread_t *threads = malloc(count * sizeof *threads);
    pthread_barrier_init(&barrier, NULL, count);
    for (int i = 0; i < count; i++) threads[i] = start(gather, 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static void *trickle(void *count) {
    pthread_setname_np(pthread_self(), "slow");
    for (long i = 0; i < (long)count; i++) pairs(1), usleep(1000);
    return NULL;
}

static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;

static void *load_and_lock(void *count) {
    for (long i = 0; i < (long)count; i++) {
        CHECK(!(i % 2 ? pthread_rwlock_rdlock : pthread_rwlock_wrlock)(&rwlock));
        void *library = dlopen("libm.so.6", RTLD_NOW);
        CHECK(library && !pthread_rwlock_unlock(&rwlock) && !dlclose(library));
    }
    return NULL;
}

// Four threads each load and unload a library COUNT times, under a read-write lock.
static void loading(long count) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = start(load_and_lock, count);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void *unlock_for_another(void *unused) { return unlock_shared(unused), NULL; }

// 1000 pairs, a line of output, and after a line of input COUNT more pairs and another line.
static void pause_between(long count) {
    pairs(1000);
    puts("ready"), fflush(stdout), getchar();
    pairs(count);
    puts("done");
}

// Loads each library, calls it and unloads it, and prints where it was.
static void guests(char **paths) {
    for (; *paths; paths++) {
        void *library = dlopen(*paths, RTLD_NOW), (*visit)(void) = dlsym(library, "visit");
        visit(), printf("%p\n", visit);
        CHECK(!dlclose(library));
    }
}

// The wait of `contend`, after the first thread has exited.
static void *outlive(void *first) { return pthread_join((pthread_t)first, NULL), contend(), usleep(500000), NULL; }

// As a daemon does, locks its memory with MEGABYTES more of it, and after 1000 pairs prints the result, errno
// and the kilobytes locked.
static void lock_memory(long megabytes) {
    CHECK(mmap(NULL, (megabytes << 20) + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    pid_t child = fork();
    if (child) return reap(child);
    mlockall(MCL_FUTURE), errno = 0;
    int result = mlockall(MCL_CURRENT | MCL_FUTURE), error = errno, kilobytes = 0;
    FILE *status = fopen("/proc/self/status", "r");
    for (char line[256]; fgets(line, sizeof line, status);) sscanf(line, "VmLck: %d", &kilobytes);
    pairs(1000), printf("%d %d %d\n", result, error, kilobytes);
}

// Two threads each wait for the lock that the other holds.
static pthread_mutex_t other = PTHREAD_MUTEX_INITIALIZER;

static void *cross(void *unused) {
    return pthread_mutex_lock(&other), pthread_barrier_wait(&barrier), take_shared(unused);
}

static void hang(void) {
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_mutex_lock(&mutex), start(cross, 0), pthread_barrier_wait(&barrier), pthread_mutex_lock(&other);
}

int main(int argc, char **argv) {
    const char *name = argv[1];
    long count = argc > 2 ? atol(argv[2]) : 0;
    self = argv[0];
    if (!strcmp(name, "pairs")) pairs(count);
    if (!strcmp(name, "die")) die(argv[2]);
    if (!strcmp(name, "tree")) tree();
    if (!strcmp(name, "contend")) contend();
    if (!strcmp(name, "cancel")) cancel();
    if (!strcmp(name, "special")) special();
    if (!strcmp(name, "edges")) pthread_key_create(&key, destroy_key), pthread_join(start(set_key, 0), NULL);
    if (!strcmp(name, "crowd")) crowd(count);
    if (!strcmp(name, "loading")) loading(count);
    if (!strcmp(name, "pause")) pause_between(count);
    if (!strcmp(name, "guests")) guests(argv + 2);
    if (!strcmp(name, "outlive")) start(outlive, (long)pthread_self()), pthread_exit(NULL);
    if (!strcmp(name, "mlock")) lock_memory(count);
    if (!strcmp(name, "hang")) hang();
    if (!strcmp(name, "brief"))
        for (long i = 0; i < count; i++) pthread_join(start(do_pairs, 1), NULL);
    if (!strcmp(name, "handover"))
        for (long i = 0; i < count; i++) pthread_mutex_lock(&mutex), pthread_join(start(unlock_for_another, 0), NULL);
    if (!strcmp(name, "flood")) {
        pthread_t slow = start(trickle, 100);
        pairs(count), pthread_join(slow, NULL);
    }
}
