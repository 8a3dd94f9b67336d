// Stands in for libcupti.so.13 and for a CUDA program, by replaying what gpu/save_records.cu saved on a real GPU.
// Built as a library with -DLIBRARY, and as a program that links it:
// `cuda_replay RECORDS [kill|api|clash|clash2|first|fatal|stuck|captured|started]`.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

void load_names(const char *path);
void replay(const char *path);
void profiler(int on);
void launch_in_vain(long count);
void end_capture(void);
int has_started(void);
int cuptiSubscribe(void **handle, void *callback, void *data);
int cuptiSubscribe_v2(void **handle, void *callback, void *data, void *more);
int cuptiActivityRegisterCallbacks(void *requested, void *completed);
void fail_fatally(void);
uint64_t record_time(void);

#ifndef LIBRARY

int main(int argc, char **argv) {
    const char *injection = getenv("CUDA_INJECTION64_PATH");
    const char *mode = argc > 2 ? argv[2] : "";
    load_names(argv[1]);
    if (!strcmp(mode, "first")) cuptiActivityRegisterCallbacks(abort, abort);
    if (injection) ((int (*)(void))dlsym(dlopen(injection, RTLD_NOW), "InitializeInjection"))();
    replay(argv[1]);
    if (!strcmp(mode, "kill")) raise(SIGKILL);
    if (!strcmp(mode, "api")) profiler(1), replay(argv[1]), profiler(0), replay(argv[1]);
    if (!strcmp(mode, "stuck")) launch_in_vain(10000000);
    if (!strcmp(mode, "captured")) launch_in_vain(3), end_capture(), launch_in_vain(1);
    if (!strcmp(mode, "started")) return has_started();
    if (!strcmp(mode, "fatal")) fail_fatally();
    void *handle;
    if (!strcmp(mode, "clash2"))
        return cuptiSubscribe_v2(&handle, main, NULL, &handle) || labs((long)(record_time() / 1000000000) - time(NULL)) > 60;
    if (!strcmp(mode, "clash")) return cuptiSubscribe(&handle, main, NULL);
}

#else

enum { SLOT = 256, MOST = 64, IDS = 2048, LAUNCH = 307, PROFILER_START = 308, END_CAPTURE = 497, KERNEL = 10, NAME_AT = 104, TIMES_AT = 16 };
enum { COPY = 1, STATE = 6, FATAL_ERROR = 1 };

struct call {
    uint32_t site;
    const char *name;
    const void *parameters;
    int *result;
    const char *symbol;
    void *context;
    uint32_t context_uid;
    uint64_t *scratch;
    uint32_t correlation;
};

static void (*subscriber)(void *, uint32_t, uint32_t, const void *);
static uint64_t (*now)(void);
static void (*lend)(uint8_t **, size_t *, size_t *);
static void (*take)(void *, uint32_t, uint8_t *, size_t, size_t);
static char calls_on[IDS], kinds_on[64], states_on;
static const char *names[IDS] = {[PROFILER_START] = "cuProfilerStart", "cuProfilerStop"};
static uint8_t records[MOST][SLOT];
static size_t ready;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

int cuptiGetVersion(uint32_t *version) { return *version = 130001, 0; }
int cuptiGetTimestamp(uint64_t *time) { return *time = 0, 0; }
int cuptiGetDeviceId(void *context, uint32_t *device) { return *device = 0, 0; }
int cuptiGetResultString(int status, const char **text) { return *text = "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", 0; }
int cuptiSubscribe(void **handle, void *callback, void *data) { return subscriber || getenv("OTHER_PROFILER") ? 39 : (subscriber = callback, 0); }
int cuptiSubscribe_v2(void **handle, void *callback, void *data, void *more) { return more != handle ? 1 : subscriber ? 39 : 0; }
int cuptiUnsubscribe(void *handle) { return subscriber = NULL, 0; }
int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) { return (*name = names[id]) ? 0 : 1; }
int cuptiEnableDomain(uint32_t on, void *handle, uint32_t domain) { return 0; }
int cuptiEnableCallback(uint32_t on, void *handle, uint32_t domain, uint32_t id) { return *(domain == STATE ? &states_on : &calls_on[id]) = on, 0; }
int cuptiActivityRegisterTimestampCallback(void *clock) { return now = clock, 0; }
int cuptiActivityRegisterCallbacks(void *requested, void *completed) { return lend = requested, take = completed, 0; }
int cuptiActivityEnable(uint32_t kind) { return kinds_on[kind] = 1, 0; }
int cuptiActivityDisable(uint32_t kind) { return kinds_on[kind] = 0, 0; }
int cuptiActivityGetNumDroppedRecords(void *context, uint32_t stream, size_t *dropped) { return *dropped = 0, 0; }

int cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid, uint8_t **record) {
    if (*record && getenv("INVALID_RECORD")) return 21;
    *record = *record ? *record + SLOT : buffer;
    return *record < buffer + valid ? 0 : 12;
}

int cuptiActivityFlushAll(uint32_t flags) {
    if (getenv("FAILING_FLUSH")) return 999;
    if (getenv("UNFINISHED") && !flags) return 0;
    pthread_mutex_lock(&mutex);
    for (size_t done = 0, size, most; done < ready; done += most) {
        uint8_t *buffer;
        lend(&buffer, &size, &most);
        most = ready - done < size / SLOT ? ready - done : size / SLOT;
        memcpy(buffer, records[done], most * SLOT);
        take(NULL, 0, buffer, size, most * SLOT);
    }
    ready = 0;
    pthread_mutex_unlock(&mutex);
    return 0;
}

void load_names(const char *path) {
    FILE *file = fopen(path, "r");
    char line[2048], name[512];
    for (unsigned id; fgets(line, sizeof line, file);)
        if (sscanf(line, "call %u %s", &id, name) == 2) names[id] = strdup(name);
}

static void report(unsigned id, uint32_t correlation, int result) {
    uint64_t scratch;
    struct call call = {.name = names[id], .result = &result, .scratch = &scratch, .correlation = correlation};
    for (int on = calls_on[id]; on && call.site < 2; call.site++) subscriber(NULL, 1, id, &call);
}

void profiler(int on) { report(PROFILER_START + !on, 0, 0); }

uint64_t record_time(void) { return now(); }

void fail_fatally(void) {
    struct { int status; const char *message; } state = {8, "no device memory"};
    if (states_on) subscriber(NULL, STATE, FATAL_ERROR, &state);
}

void launch_in_vain(long count) {
    static uint32_t correlation = 100000;
    while (count--) report(LAUNCH, correlation++, 0);
}

void end_capture(void) { report(END_CAPTURE, 0, 0); }

int has_started(void) { return subscriber || now || lend; }

// The saved times keep their distances, and move to just after the calls, or CLOCK_BEHIND seconds before.
void replay(const char *path) {
    FILE *file = fopen(path, "r");
    char line[2048], name[512], hex[1024];
    uint64_t shift = 0;
    static unsigned round;
    round += 1000;
    pthread_mutex_lock(&mutex);
    while (fgets(line, sizeof line, file)) {
        unsigned id, kind, correlation;
        int result;
        if (sscanf(line, "call %u %s %u %d", &id, name, &correlation, &result) == 4) {
            report(id, round + correlation, result);
        } else if (sscanf(line, "record %u %s %s", &kind, hex, name) == 3 && kinds_on[kind]) {
            uint8_t *record = records[ready++];
            for (size_t i = 0; hex[2 * i]; i++) sscanf(hex + 2 * i, "%2hhx", record + i);
            uint64_t *times = (uint64_t *)(record + TIMES_AT);
            if (!shift) shift = now() - times[0] - 1000000000 * atol(getenv("CLOCK_BEHIND") ?: "0");
            times[0] += shift, times[1] += shift;
            if (kind == KERNEL && (getenv("UNTIMED") || getenv("UNFINISHED"))) times[0] = times[1] = 0;
            if (kind == COPY && getenv("COPY_KIND")) record[4] = atoi(getenv("COPY_KIND"));
            *(uint32_t *)(record + (kind == KERNEL ? 92 : 44)) += round;
            if (kind == KERNEL) *(char **)(record + NAME_AT) = strdup(name);
        }
    }
    pthread_mutex_unlock(&mutex);
}

#endif
