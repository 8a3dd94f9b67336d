// Records the machine's load average beside any program. From the root of the repository:
//
//   cc -shared -fPIC -I plugin-api/include plugin-api/examples/c/collector.c -o plugin-api/examples/c/libcollector.so
//   tracebus record --profile plugin-api/examples/c/profile.toml -- sleep 1
#include <stdio.h>

#include "tracebus.h"

static uint32_t load_kind, probe_kind, load_name, probe_name, track;

static const char *start(const tracebus_host *host, void **state) {
    static const tracebus_field load_fields[] = {{"load", TRACEBUS_FLOAT, NULL}};
    static const tracebus_field probe_fields[] = {{"runnable", TRACEBUS_UINT, "tasks"}, {"path", TRACEBUS_TEXT, NULL}};
    load_kind = host->kind(host, "example.load", TRACEBUS_COUNTER, load_fields, 1);
    probe_kind = host->kind(host, "example.probe", TRACEBUS_SLICE, probe_fields, 2);
    load_name = host->name(host, "load average");
    probe_name = host->name(host, "read loadavg");
    track = host->track(host, TRACEBUS_PROCESS, "loadavg");
    *state = (void *)host->setting(host, "path");
    return NULL;
}

static const char *poll(const tracebus_host *host, void *state) {
    const char *path = state;
    double load;
    unsigned runnable;

    int64_t start_ns = host->now_ns(host);
    FILE *file = fopen(path, "re");
    if (!file) return "the file cannot be opened";
    int found = fscanf(file, "%lf %*f %*f %u", &load, &runnable);
    fclose(file);
    int64_t end_ns = host->now_ns(host);
    if (found != 2) return "the file is not in the form of /proc/loadavg";

    tracebus_event probe = {.kind = probe_kind, .track = track, .name = probe_name, .start = start_ns, .end = end_ns};
    tracebus_value details[] = {{.u = runnable}, {.text = path}};
    host->emit(host, &probe, details);

    tracebus_event reading = {.kind = load_kind, .track = track, .name = load_name, .start = end_ns};
    tracebus_value value = {.f = load};
    host->emit(host, &reading, &value);
    return NULL;
}

static const tracebus_setting settings[] = {{"path", TRACEBUS_TEXT, "/proc/loadavg", "The file to read."}};

static const tracebus_collector collector = {
    .version = TRACEBUS_ABI_VERSION,
    .size = sizeof collector,
    .name = "loadavg",
    .description = "The machine's load average, every 50 ms.",
    .place = TRACEBUS_IN_RECORDER,
    .poll_period_ms = 50,
    .settings = settings,
    .setting_count = 1,
    .start = start,
    .poll = poll,
};

const tracebus_collector *tracebus_plugin(uint32_t index) { return index == 0 ? &collector : NULL; }
