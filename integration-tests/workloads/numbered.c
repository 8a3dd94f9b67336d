// numbered FILE MILLISECONDS: two threads lock the mutexes of an array each, in turn, for that long.
// FILE has 64-bit words: the pid, each thread's count of finished lock calls, and 1 once the program is done.
//
// numbered scribble SEED: overwrites random parts of the memory that it shares with the recorder.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { MUTEXES = 4096 };

static struct { _Alignas(64) pthread_mutex_t mutex; } arrays[2][MUTEXES] __attribute__((aligned(64)));
static volatile long *progress;
static long end_ms;

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *work(void *index) {
    for (long n = 0; n % 50 || (usleep(1000), now_ms() < end_ms); n++) {
        pthread_mutex_t *mutex = &arrays[(long)index][n % MUTEXES].mutex;
        pthread_mutex_lock(mutex), progress[1 + (long)index] = n + 1, pthread_mutex_unlock(mutex);
    }
    return NULL;
}

// Favours the start of each part: the header, the descriptors, the dictionary and the chunks.
static void scribble(void) {
    char line[512];
    unsigned long start, end, small[] = {0, 1, 2, 4096, 1ul << 31, 1ul << 63, -1};
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "memfd:tracebus") && strstr(line, " rw-s ") && sscanf(line, "%lx-%lx", &start, &end) == 2)
            for (int i = 0; i < 20; i++) {
                unsigned long words = (end - start) / 8, at = random() % (random() % 2 && words > 96 ? 96 : words);
                ((volatile unsigned long *)start)[at] = random() % 2 ? small[random() % 7] : random() << random() % 34;
            }
    fclose(maps);
}

int main(int argc, char **argv) {
    static long unshared[4];
    pthread_t thread;
    if (!strcmp(argv[1], "scribble")) {
        progress = unshared, srandom(atoi(argv[2])), end_ms = now_ms() + 10, work(0);
        for (int round = 0; round < 5; round++) scribble(), usleep(10000);
        return puts("done"), fflush(stdout), syscall(SYS_exit_group, 0);
    }
    progress = mmap(NULL, 32, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    progress[0] = getpid(), end_ms = now_ms() + atol(argv[2]);
    pthread_create(&thread, NULL, work, (void *)1), work(0), pthread_join(thread, NULL);
    progress[3] = 1;
}
