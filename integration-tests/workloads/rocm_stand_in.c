// Stands in for librocprofiler-sdk.so.1 and the HIP runtime, from the documented layouts, and for a HIP program.
// Built as a library with -DLIBRARY, and as a program that links it: `rocm_program two|paused [sdk]`. With `sdk`,
// ROCTx calls arrive through the SDK's callbacks, as when a program finds them with dlsym. `rocm_program kernels`
// launches two kernels three times each, and `rocm_program killed` is then killed.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LAUNCH = 3, COPY, WAIT, MALLOC };
enum { HIP = 5, MARKERS = 7, CONTROL, NAMES, CODE = 10, COPIES = 10, DISPATCHES = 11, ENQUEUES = 12 };

void hip_start(void), hip_choose(int kernel), hip_call(int operation), sdk_marker(int kind, int operation, uint64_t argument);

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
    if (argv[1][0] == 'k') {
        for (int launch = 0; launch < 6; launch++) hip_choose(launch % 2), hip_call(LAUNCH);
        hip_call(WAIT);
        if (!strcmp(argv[1], "killed")) raise(SIGKILL);
        return 0;
    }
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
static struct buffer {
    void (*callback)(uint64_t, uint64_t, struct header **, size_t, void *, uint64_t);
    void *data;
    struct header *ready[64];
    size_t waiting;
} buffers[4];
static char started[16];
static int contexts, buffer_count, configuring, kernel = KERNEL_ID;
static struct tool *tool;
static uint64_t work_buffer;
static uint64_t correlation;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void *add_record(uint64_t buffer, int category, int kind, size_t size) {
    uint64_t *record = calloc(1, size);
    *(buffers[buffer].ready[buffers[buffer].waiting++] = malloc(16)) = (struct header){category, kind, record};
    return *record = size, record;
}

#include "rocm_stand_in_services.h"

int rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    return *major = !getenv("OLD_ROCM"), *minor = !!getenv("NEW_ROCM"), *patch = 0, 0;
}
int rocprofiler_create_context(uint64_t *context) { return *context = ++contexts, configuring ? 0 : LOCKED; }
int rocprofiler_start_context(uint64_t context) { return switch_context(context, 1); }
int rocprofiler_stop_context(uint64_t context) { return switch_context(context, 0); }

int rocprofiler_create_buffer(uint64_t context, size_t size, size_t mark, int policy, void *callback, void *data, uint64_t *id) {
    return buffers[*id = ++buffer_count] = (struct buffer){callback, data}, configuring ? 0 : LOCKED;
}

int rocprofiler_configure_buffer_tracing_service(uint64_t context, int kind, int *list, size_t count, uint64_t buffer) {
    return buffered[kind].context = context, work_buffer = buffer, configuring ? 0 : LOCKED;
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

static void *deliver(void *argument) {
    struct buffer *buffer = argument;
    buffer->callback(0, buffer - buffers, buffer->ready, buffer->waiting, buffer->data, 0);
    return buffer->waiting = 0, NULL;
}

// As in the SDK, a thread of its own calls back.
int rocprofiler_flush_buffer(uint64_t buffer) {
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    if (buffers[buffer].waiting) pthread_create(&thread, NULL, deliver, &buffers[buffer]), pthread_join(thread, NULL);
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
    uint64_t *record = started[buffered[kind].context] ? add_record(work_buffer, 1, kind, size) : malloc(size);
    uint64_t start = now.tv_sec * 1000000000ul + now.tv_nsec;
    memcpy(record, (uint64_t[]){size, kind | 2ul << 32, id, 0, gettid(), start, start + 1500}, 56);
    return record;
}

void hip_choose(int other) { kernel = KERNEL_ID + other; }

void hip_call(int operation) {
    if (operation == WAIT) wait_for_readings();
    pthread_mutex_lock(&mutex);
    uint64_t id = ++correlation, slot;
    tell(HIP, operation, 1, id, &slot, NULL);
    if (operation == LAUNCH) {
        void *record = buffer_record(DISPATCHES, 184, id);
        memcpy(&AT(char, record, 56), (uint64_t[]){128, GPU, 0xabc, kernel, id}, 40);
        memcpy(&AT(char, record, 96), (uint32_t[]){16, 512, 256, 1, 1, 1024, 2, 1}, 32);
        uint64_t enqueued[19] = {152};
        memcpy(&enqueued[3], &AT(char, record, 56), 128);
        tell(ENQUEUES, 1, 1, id, &slot, enqueued), tell(ENQUEUES, 1, 2, id, &slot, enqueued);
        run_services(record);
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
    const char *names[] = {"_Z15hipKernelLaunchPi.kd", "other.kd"};
    uint64_t code_object[11] = {88, CODE_OBJECT, GPU, 0, 0, LOADED, 0x2000, LOADED}, slot;
    runtime_is_up = 1;
    tell(CODE, 1, 1, 0, &slot, code_object);
    for (int other = 0; other < 2; other++) {
        uint64_t symbol[11] = {88, KERNEL_ID + other, CODE_OBJECT, (uint64_t)names[other]};
        AT(uint32_t, symbol, 60) = 24, AT(uint64_t, symbol, 80) = LOADED + 0x1000 + 0x800 * other;
        tell(CODE, 2, 1, 0, &slot, symbol);
    }
}

#endif
