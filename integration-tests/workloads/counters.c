// Threads that each do a known amount of one thing, and then rest for long enough to be read once more.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

static pthread_barrier_t start, finish;

static void burn(double seconds) {
    struct timespec used;
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    while (used.tv_sec + used.tv_nsec / 1e9 < seconds);
}

static void spinner(void) { burn(0.3); }

static void toucher(void) {
    char *memory = mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, 64 * MIB, MADV_NOHUGEPAGE);
    memset(memory, 1, 64 * MIB);
}

static void writer(void) {
    static char block[MIB];
    int sink = open("/dev/null", O_WRONLY);
    for (int i = 0; i < 100; i++)
        if (write(sink, block, MIB) != MIB) abort();
}

static void napper(void) {
    for (int i = 0; i < 500; i++) usleep(200);
}

// Sends 10 MB to itself through the loopback interface.
static void sender(void) {
    static char datagram[10000];
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof own;
    int end = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(end, (void *)&own, length) || getsockname(end, (void *)&own, &length)) abort();
    for (int i = 0; i < 1000; i++) sendto(end, datagram, sizeof datagram, 0, (void *)&own, length);
}

static void idler(void) {}

static struct job {
    const char *name;
    void (*work)(void);
} jobs[] = {{"spinner", spinner}, {"toucher", toucher}, {"writer", writer}, {"napper", napper}, {"sender", sender}},
  idle = {"idler", idler};

static void *run(void *argument) {
    struct job *job = argument;
    pthread_setname_np(pthread_self(), job->name);
    pthread_barrier_wait(&start);
    job->work();
    pthread_barrier_wait(&finish);
    pause();
    return NULL;
}

static void *nothing(void *argument) { return argument; }

// `jobs` runs one thread of each job; `idle N` and `spin N` run N alike; `short N` runs N, one after another.
int main(int count, char **arguments) {
    pthread_t thread;
    int threads = count > 2 ? atoi(arguments[2]) : sizeof jobs / sizeof *jobs;
    if (!strcmp(arguments[1], "short")) {
        while (threads--) pthread_create(&thread, NULL, nothing, NULL), pthread_join(thread, NULL);
        return 0;
    }
    pthread_barrier_init(&start, NULL, threads + 1);
    pthread_barrier_init(&finish, NULL, threads + 1);
    for (int i = 0; i < threads; i++) {
        struct job *job = !strcmp(arguments[1], "idle") ? &idle : !strcmp(arguments[1], "spin") ? jobs : jobs + i;
        if (pthread_create(&thread, NULL, run, job)) abort();
    }
    // A series' first interval begins with its thread; this keeps the work out of a long one.
    usleep(200000);
    pthread_barrier_wait(&start);
    pthread_barrier_wait(&finish);
    sleep(count > 3 ? atoi(arguments[3]) : 1);
    return 0;
}
