// sampled NAME [AMOUNT]: programs whose time goes to known places.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static volatile unsigned long sink;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static inline __attribute__((always_inline)) void churn(long rounds) {
    unsigned long state = sink | 1;
    for (long i = 0; i < rounds; i++) state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    sink = state;
}

OWN_FRAME static void seventy(long rounds) { churn(7 * rounds); }
OWN_FRAME static void thirty(long rounds) { churn(3 * rounds); }

// A round is shorter than the time between samples, and its length varies.
OWN_FRAME static void split(double cpu_seconds) {
    for (double end = seconds(CLOCK_THREAD_CPUTIME_ID) + cpu_seconds; seconds(CLOCK_THREAD_CPUTIME_ID) < end;) {
        long rounds = 20000 + rand() % 20000;
        seventy(rounds), thirty(rounds);
    }
}

OWN_FRAME static void *in_thread(void *unused) { return split(0.2), NULL; }
OWN_FRAME static void in_child(void) { split(0.2); }

static void tree(char *self) {
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    if (!fork()) in_child(), execl(self, self, "split", "0.2", NULL);
    wait(NULL), pthread_join(thread, NULL);
}

// These calls fail with EINTR after any signal handler, and their threads are busy between them.
OWN_FRAME static void nap(void) {
    if (poll(NULL, 0, 30) || nanosleep(&(struct timespec){0, 30000000}, NULL)) perror("interrupted"), exit(1);
}

OWN_FRAME static void *naps(void *count) {
    for (long i = 0; i < (long)count; i++) nap(), thirty(20000);
    return NULL;
}

static void sleepers(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, naps, (void *)10);
    naps((void *)10), split(0.2), pthread_join(thread, NULL);
}

OWN_FRAME static void from_generated(void) { split(0.2); }

// Code made at run time, with no frame pointer, that calls its argument: as Python's trampolines are.
OWN_FRAME static void generated(void) {
    static const unsigned char code[] = {0x48, 0x83, 0xec, 8, 0xff, 0xd7, 0x48, 0x83, 0xc4, 8, 0xc3};
    char path[64];
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code), mprotect(page, 4096, PROT_READ | PROT_EXEC);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx py::step:a b.py\n", (long)page, sizeof code), fclose(map);
    ((void (*)(void (*)(void)))page)(from_generated);
    puts(path);
}

OWN_FRAME static void nested(int depth, long rounds) {
    volatile char frame[200] = {0};
    depth ? nested(depth - 1, rounds) : churn(rounds + frame[0]);
}

// A fixed amount of work under 17 calls. Prints the seconds that it took.
static void timed(long rounds) {
    double start = seconds(CLOCK_MONOTONIC);
    nested(17, rounds);
    printf("%f\n", seconds(CLOCK_MONOTONIC) - start);
}

static volatile int is_done;

static void *work_long(void *unused) { return split(1.5), is_done = 1, unused; }

static void *work_briefly(void *unused) { return usleep(100), unused; }

// On one processor, a busy thread takes turns with a new one every millisecond.
static void turns(void) {
    pthread_t busy, brief;
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one), sched_setaffinity(0, sizeof one, &one);
    pthread_create(&busy, NULL, work_long, NULL);
    while (!is_done) pthread_create(&brief, NULL, work_briefly, NULL), pthread_join(brief, NULL), usleep(1000);
}

int main(int argc, char **argv) {
    const char *name = argv[1];
    if (!strcmp(name, "split")) split(atof(argv[2]));
    if (!strcmp(name, "tree")) tree(argv[0]);
    if (!strcmp(name, "sleepers")) sleepers();
    if (!strcmp(name, "generated")) generated();
    if (!strcmp(name, "turns")) turns();
    if (!strcmp(name, "deep")) nested(500, 100000000);
    if (!strcmp(name, "timed")) timed(atol(argv[2]));
}
