// Four threads share three mutexes. One function of the two that take `ledger` is slow.
// Each ends in a jump to the unlock, and so is not on the stack there.
#include <pthread.h>
#include <unistd.h>

#define OWN_FRAME __attribute__((noinline))

static pthread_mutex_t busy = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER, cache = PTHREAD_MUTEX_INITIALIZER;
static long count;

OWN_FRAME static void bump(pthread_mutex_t *mutex) { pthread_mutex_lock(mutex), count++, pthread_mutex_unlock(mutex); }

OWN_FRAME static void refresh(void) { pthread_mutex_lock(&cache), usleep(100), pthread_mutex_unlock(&cache); }

OWN_FRAME static void slow_audit(void) { pthread_mutex_lock(&ledger), usleep(20000), pthread_mutex_unlock(&ledger); }

static void *work(void *index) {
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 100; i++) bump(&busy);
        refresh(), index ? bump(&ledger) : slow_audit(), usleep(5000);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[4];
    for (long i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}
