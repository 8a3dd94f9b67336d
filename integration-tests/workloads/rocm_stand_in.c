// Stands in for librocprofiler-sdk.so.1 and the HIP runtime, from the documented layouts, and for a HIP program.
// Built as a library with -DLIBRARY, and as a program that links it: `rocm_program two|paused [sdk]`. With `sdk`,
// ROCTx calls arrive through the SDK's callbacks, as when a program finds them with dlsym.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LAUNCH = 3, COPY, WAIT, MALLOC };
enum { HIP = 5, MARKERS = 7, CONTROL, NAMES, CODE = 10, COPIES = 10, DISPATCHES = 11 };

void hip_start(void), hip_call(int operation), sdk_marker(int kind, int operation, uint64_t argument);

#ifndef LIBRARY

#define WEAK __attribute__((weak))
WEAK int roctxRangePushA(const char *), roctxRangePop(void), roctxProfilerPause(uint64_t), roctxProfilerResume(uint64_t);
static int through_sdk;

static void *work(void *name) {
    through_sdk ? sdk_marker(MARKERS, 1, (uint64_t)name) : (void)roctxRangePushA(name);
    hip_call(MALLOC), hip_call(COPY), hip_call(LAUNCH), hip_call(WAIT);
    through_sdk ? sdk_marker(MARKERS, 2, 0) : (void)roctxRangePop();
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t worker;
    through_sdk = argc > 2;
    hip_start();
    work("on main");
    through_sdk ? sdk_marker(CONTROL, 0, gettid()) : (void)roctxProfilerPause(gettid());
    pthread_create(&worker, NULL, work, "on the worker");
    pthread_join(worker, NULL);
    if (!strcmp(argv[1], "paused")) work("while paused");
    through_sdk ? sdk_marker(CONTROL, 1, gettid()) : (void)roctxProfilerResume(gettid());
}

#else

struct callback_record {
    uint64_t context, thread, correlation[3];
    uint32_t kind, operation, phase;
    void *payload;
};
struct header {
    uint32_t category, kind;
    void *payload;
};
struct service {
    uint64_t context;
    void (*callback)(struct callback_record, uint64_t *, void *);
    uint64_t operations;
};
struct tool {
    size_t size;
    int (*initialize)(void *, void *);
    void (*finalize)(void *);
    void *data;
};

enum { CPU = 70, GPU = 71, KERNEL_ID = 9, LOCKED = 16 };
#define AT(type, record, offset) (*(type *)((char *)(record) + (offset)))

static struct service callbacks[32], buffered[32];
static void (*on_buffer)(uint64_t, uint64_t, struct header **, size_t, void *, uint64_t);
static char started[8];
static int contexts, configuring;
static struct tool *tool;
static struct header *ready[64];
static size_t waiting;
static uint64_t correlation;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    return *major = !getenv("OLD_ROCM"), *minor = *patch = 0, 0;
}
int rocprofiler_create_context(uint64_t *context) { return *context = ++contexts, configuring ? 0 : LOCKED; }
int rocprofiler_start_context(uint64_t context) { return started[context] = 1, 0; }
int rocprofiler_stop_context(uint64_t context) { return started[context] = 0, 0; }

int rocprofiler_create_buffer(uint64_t context, size_t size, size_t mark, int policy, void *callback, void *data, uint64_t *id) {
    return on_buffer = callback, *id = 1, configuring ? 0 : LOCKED;
}

int rocprofiler_configure_buffer_tracing_service(uint64_t context, int kind, int *list, size_t count, uint64_t buffer) {
    return buffered[kind].context = context, configuring ? 0 : LOCKED;
}

int rocprofiler_configure_callback_tracing_service(uint64_t context, int kind, int *list, size_t count, void *callback, void *data) {
    callbacks[kind] = (struct service){context, callback, list ? 0 : -1};
    while (count--) callbacks[kind].operations |= 1ul << list[count];
    return configuring ? 0 : LOCKED;
}

int rocprofiler_query_buffer_tracing_kind_operation_name(int kind, int operation, const char **name, uint64_t *length) {
    const char *names[] = {"hipLaunchKernel", "hipMemcpy", "hipDeviceSynchronize", "hipMalloc"};
    if (kind != HIP || operation < LAUNCH || operation > MALLOC) return 5;
    return *name = names[operation - LAUNCH], *length = strlen(*name), 0;
}

int rocprofiler_query_available_agents(int version, int (*callback)(int, void **, size_t, void *), size_t size, void *data) {
    uint64_t cpu[39] = {312, CPU, 1}, gpu[39] = {312, GPU, 2};
    AT(const char *, gpu, 264) = "Stand-in", AT(int, gpu, 284) = 3, AT(int, gpu, 288) = 2;
    return size == sizeof gpu ? callback(version, (void *[]){cpu, gpu}, 2, data) : 18;
}

static void *deliver(void *unused) {
    on_buffer(0, 1, ready, waiting, NULL, 0);
    return NULL;
}

// As in the SDK, a thread of its own calls back.
int rocprofiler_flush_buffer(uint64_t buffer) {
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    if (waiting) pthread_create(&thread, NULL, deliver, NULL), pthread_join(thread, NULL), waiting = 0;
    return pthread_mutex_unlock(&mutex);
}

static void tell(int kind, int operation, int phase, uint64_t id, uint64_t *slot, void *payload) {
    struct service service = callbacks[kind];
    struct callback_record record = {service.context, gettid(), {id}, kind, operation, phase, payload};
    if (started[service.context] && service.operations >> operation & 1) service.callback(record, slot, NULL);
}

void sdk_marker(int kind, int operation, uint64_t argument) {
    uint64_t payload[4] = {32, argument}, slot;
    tell(kind, operation, 1, 0, &slot, payload), tell(kind, operation, 2, 0, &slot, payload);
}

static void *buffer_record(int kind, size_t size, uint64_t id) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    uint64_t *record = calloc(1, size), start = now.tv_sec * 1000000000ul + now.tv_nsec;
    memcpy(record, (uint64_t[]){size, kind | 2ul << 32, id, 0, gettid(), start, start + 1500}, 56);
    if (started[buffered[kind].context]) *(ready[waiting++] = malloc(16)) = (struct header){1, kind, record};
    return record;
}

void hip_call(int operation) {
    pthread_mutex_lock(&mutex);
    uint64_t id = ++correlation, slot;
    tell(HIP, operation, 1, id, &slot, NULL);
    if (operation == LAUNCH) {
        void *record = buffer_record(DISPATCHES, 184, id);
        memcpy(&AT(char, record, 56), (uint64_t[]){128, GPU, 0xabc, KERNEL_ID, id}, 40);
        memcpy(&AT(char, record, 96), (uint32_t[]){16, 512, 256, 1, 1, 1024, 2, 1}, 32);
    } else if (operation == COPY) {
        memcpy(&AT(char, buffer_record(COPIES, 96, id), 56), (uint64_t[]){GPU, CPU, 4096}, 24);
    }
    tell(HIP, operation, 2, id, &slot, NULL);
    pthread_mutex_unlock(&mutex);
}

static void finalize(void) { tool->finalize(tool->data); }

static void *endless(void *unused) {
    for (;;) pause();
}

void hip_start(void) {
    const char *library = getenv("ROCP_TOOL_LIBRARIES");
    struct tool *(*configure)(uint32_t, const char *, uint32_t, void *) =
        dlsym(dlopen(library, RTLD_NOW), "rocprofiler_configure");
    if (library && (tool = configure(10000, "1.0.0", 0, (uint64_t[3]){24}))) {
        configuring = 1, tool->initialize(finalize, tool->data), configuring = 0;
        atexit(finalize);
    }
    pthread_t thread;
    pthread_create(&thread, NULL, endless, NULL);
    uint64_t symbol[11] = {88, KERNEL_ID, 1, (uint64_t) "_Z15hipKernelLaunchPi.kd"}, slot;
    AT(uint32_t, symbol, 60) = 24;
    tell(CODE, 2, 1, 0, &slot, symbol);
}

#endif
