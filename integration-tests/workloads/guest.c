// A library in which one thread waits for another. Built with -DNAME=..., its copies differ only in their names.
#include <pthread.h>
#include <unistd.h>

#define JOIN(first, second) first##second
#define NAMED(prefix, name) JOIN(prefix, name)
#define LOCK NAMED(lock_, NAME)

static pthread_mutex_t LOCK = PTHREAD_MUTEX_INITIALIZER;

static void *take(void *unused) { return pthread_mutex_lock(&LOCK), pthread_mutex_unlock(&LOCK), unused; }

__attribute__((noipa)) static void NAMED(hold_, NAME)(void) {
    pthread_t waiter;
    pthread_mutex_lock(&LOCK);
    pthread_create(&waiter, NULL, take, NULL);
    while (*(volatile int *)&LOCK != 2) usleep(200);
    pthread_mutex_unlock(&LOCK);
    pthread_join(waiter, NULL);
}

void visit(void) { NAMED(hold_, NAME)(); }
