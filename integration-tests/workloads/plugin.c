// A collector for tests. -DPLACE says where it runs; -DNAME and -DVERSION can make it unacceptable.
// With `threads` set, that many threads each emit `slices` slices, and it prints the nanoseconds per slice.
// Otherwise it emits one event of each shape, each with a field of every type.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../plugin-api/include/tracebus.h"

#ifndef NAME
#define NAME "inventor"
#endif
#ifndef VERSION
#define VERSION TRACEBUS_ABI_VERSION
#endif

static void invent(const tracebus_host *host) {
    static const tracebus_field fields[] = {
        {"int", TRACEBUS_INT, "ns"},  {"uint", TRACEBUS_UINT},       {"address", TRACEBUS_ADDRESS}, {"float", TRACEBUS_FLOAT},
        {"bool", TRACEBUS_BOOL},      {"interned", TRACEBUS_NAME},   {"text", TRACEBUS_TEXT},       {"stack", TRACEBUS_STACK},
        {"out", TRACEBUS_FLOW_OUT},   {"in", TRACEBUS_FLOW_IN},      {"missing", TRACEBUS_TEXT},    {"label", TRACEBUS_TEXT}};
    const char *kinds[] = {"new.slice", "new.instant", "new.counter", "new.sample", "new.row"}, *stack[] = {"outer", "inner"};
    uint32_t track = host->track(host, host->track(host, TRACEBUS_THREAD, "group"), "invented");
    int64_t now = host->now_ns(host);
    for (uint32_t shape = TRACEBUS_SLICE; shape <= TRACEBUS_ROW; shape++) {
        tracebus_value values[] = {
            {.i = -3}, {.u = 4}, {.u = 0xbeef}, {.f = 0.25}, {.u = 1}, {.u = host->name(host, "word")}, {.text = "free, text"},
            {.u = host->stack(host, stack, 2)}, {.u = shape + 1}, {.u = shape}, {.u = 1}, {.text = host->setting(host, "label")}};
        tracebus_event event = {host->kind(host, kinds[shape], shape, fields, 12), track, host->name(host, "event"),
                                shape == TRACEBUS_ROW ? TRACEBUS_UNTIMED : 0, now + 100 * shape, now + 100 * shape + 50, 1 << 10};
        host->emit(host, &event, values);
    }
}

static void *emit_slices(void *argument) {
    const tracebus_host *host = argument;
    long count = atol(host->setting(host, "slices"));
    tracebus_event event = {host->kind(host, "fast", TRACEBUS_SLICE, NULL, 0), TRACEBUS_THREAD, host->name(host, "slice"), TRACEBUS_TICKS};
    int64_t start_ns = host->now_ns(host);
    for (long i = 0; i < count; i++) {
        event.start = host->ticks(host);
        event.end = host->ticks(host);
        host->emit(host, &event, NULL);
    }
    printf("%.2f\n", (double)(host->now_ns(host) - start_ns) / count);
    return NULL;
}

static const char *start(const tracebus_host *host, void **state) {
    pthread_t threads[16];
    int count = atoi(host->setting(host, "threads"));
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, emit_slices, (void *)host);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    return NULL;
}

// At the end, so that a forked child does it too.
static const char *stop(const tracebus_host *host, void *state) {
    if (atoi(host->setting(host, "threads")) == 0) invent(host);
    return NULL;
}

static const tracebus_setting settings[] = {{"threads", TRACEBUS_UINT, "0", "Threads that emit slices."},
                                            {"slices", TRACEBUS_UINT, "1000", "Slices on each."},
                                            {"label", TRACEBUS_TEXT, "none", "Goes into each event."}};

static const tracebus_collector collector = {VERSION, sizeof collector, NAME, "Invents kinds.", PLACE, 0, settings, 3, start, NULL, stop};

const tracebus_collector *tracebus_plugin(uint32_t index) { return index == 0 ? &collector : NULL; }
