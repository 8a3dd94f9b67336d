// Runs steps as its arguments say, or else its lines of input, each of which it answers. A step is a ROCTx range
// "step" that holds a mark with its number and one lock and unlock.
//   step | slow (a step of 300 ms) | hang | sleep (100 ms) | hold | release | pause | resume | push | pop | crash
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define WEAK __attribute__((weak))
WEAK int roctxRangePushA(const char *), roctxRangePop(void), roctxProfilerPause(uint64_t), roctxProfilerResume(uint64_t);
WEAK void roctxMarkA(const char *);

static pthread_mutex_t inner = PTHREAD_MUTEX_INITIALIZER, outer = PTHREAD_MUTEX_INITIALIZER;

static void step(int microseconds) {
    static int number;
    char text[16];
    sprintf(text, "%d", number++);
    roctxRangePushA("step");
    roctxMarkA(text);
    pthread_mutex_lock(&inner);
    pthread_mutex_unlock(&inner);
    usleep(microseconds);
    roctxRangePop();
}

static void run(const char *word) {
    if (!strcmp(word, "step")) step(0);
    if (!strcmp(word, "slow")) step(300000);
    if (!strcmp(word, "hang")) step(100000000);
    if (!strcmp(word, "sleep")) usleep(100000);
    if (!strcmp(word, "hold")) pthread_mutex_lock(&outer);
    if (!strcmp(word, "release")) pthread_mutex_unlock(&outer);
    if (!strcmp(word, "pause")) roctxProfilerPause(0);
    if (!strcmp(word, "resume")) roctxProfilerResume(0);
    if (!strcmp(word, "push")) roctxRangePushA("long");
    if (!strcmp(word, "pop")) roctxRangePop();
    if (!strcmp(word, "crash")) raise(SIGSEGV);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) run(argv[i]);
    for (char word[16]; argc == 1 && scanf("%15s", word) == 1;) run(word), puts(word), fflush(stdout);
}
