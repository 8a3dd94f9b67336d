// The stand-in's counters, PC sampling and thread trace. Variables in the environment choose what it is:
//   ATT_FILE    the trace that each engine replays, cut at the buffer's size; its parameters are printed
//   EARLY_ROCM  it refuses the parameter NO_DETAIL
//   HOST_TRAP   it has no stochastic sampling
//   INVALID     each launch also has an invalid sample

enum { CODE_OBJECT = 3, ENGINES = 2, COUNTERS = 5, NOT_IMPLEMENTED = 17, INVALID_ARGUMENT = 19, NO_RUNTIME = 22 };
#define LOADED 0x7f1234000000

struct counted {
    uint64_t size, correlation[2], start, end, info[16];
};
struct value {
    uint64_t instance;
    double value;
    uint64_t more[3];
};
struct correlation {
    uint64_t internal, external;
};

static int runtime_is_up;

static struct {
    uint64_t context, config, ids[COUNTERS], count;
    void (*on_launch)(struct counted, uint64_t *, uint64_t *, void *);
    void (*on_values)(struct counted, struct value *, size_t, uint64_t, void *);
    void (*on_start)(uint64_t, uint64_t, int (*)(uint64_t, uint64_t), void *);
    _Atomic int readings;
} counting;

static struct {
    uint64_t context, buffer, method;
} sampling;

static struct {
    uint64_t context, parameters[10];
    int (*on_launch)(uint64_t, uint64_t, struct correlation, uint64_t, uint64_t, void *, uint64_t *);
    void (*on_data)(uint64_t, int64_t, void *, size_t, uint64_t);
} tracing;

int rocprofiler_iterate_agent_supported_counters(uint64_t agent, int (*callback)(uint64_t, uint64_t *, size_t, void *), void *data) {
    return agent == GPU ? callback(agent, (uint64_t[]){1, 2, 3, 4, 5}, COUNTERS, data) : 7;
}

// The last is derived.
int rocprofiler_query_counter_info(uint64_t id, int version, void *info) {
    const char *names[] = {"GRBM_GUI_ACTIVE", "SQ_WAVES", "SQ_BUSY_CYCLES", "SQ_INSTS_VALU", "VALUBusy"};
    memcpy(info, (uint64_t[]){id, (uint64_t)names[id - 1], (uint64_t) "What it counts", 0, 0, id == 5 ? 2 : 0}, 48);
    return version == 1 ? 0 : 18;
}

int rocprofiler_query_record_counter_id(uint64_t instance, uint64_t *id) { return *id = instance >> 48, 0; }

int rocprofiler_create_counter_config(uint64_t agent, uint64_t *ids, size_t count, uint64_t *config) {
    return memcpy(counting.ids, ids, 8 * count), counting.count = count, *config = 55, 0;
}

int rocprofiler_configure_callback_dispatch_counting_service(uint64_t context, void *on_launch, void *data, void *on_values, void *more) {
    return counting.context = context, counting.on_launch = on_launch, counting.on_values = on_values, configuring ? 0 : LOCKED;
}

int rocprofiler_configure_device_counting_service(uint64_t context, uint64_t buffer, uint64_t agent, void *on_start, void *data) {
    return counting.context = context, counting.on_start = on_start, configuring ? 0 : LOCKED;
}

// Counter N has two instances, which come to 3 N times `scale`.
static size_t count(struct value *values, double scale) {
    for (size_t at = 0; at < 2 * counting.count; at++) {
        uint64_t id = counting.ids[at / 2];
        values[at] = (struct value){id << 48 | at % 2, (1 + at % 2) * id * (id == 5 ? 1 : scale)};
    }
    return 2 * counting.count;
}

int rocprofiler_sample_device_counting_service(uint64_t context, uint64_t tag, int flags, struct value *values, size_t *room) {
    if (context != counting.context || !started[context] || counting.config != 55) return 11;
    return *room = count(values, ++counting.readings), 0;
}

static void wait_for_readings(void) {
    for (int ms = 0; counting.on_start && counting.readings < 3 && ms < 20000; ms++) usleep(1000);
}

int rocprofiler_query_pc_sampling_agent_configurations(uint64_t agent, int (*callback)(void *, size_t, void *), void *data) {
    uint64_t offered[2][5] = {{40, 2 | 3ul << 32, 1, -1}, {40, 1 | 2ul << 32, 256, 1ul << 31}};
    if (!getenv("ROCPROFILER_PC_SAMPLING_BETA_ENABLED")) return NOT_IMPLEMENTED;
    return callback(offered, getenv("HOST_TRAP") ? 1 : 2, data);
}

int rocprofiler_configure_pc_sampling_service(uint64_t context, uint64_t agent, int method, int unit, uint64_t interval, uint64_t buffer, int flags) {
    printf("method %d, unit %d, interval %lu\n", method, unit, interval);
    return sampling.context = context, sampling.buffer = buffer, sampling.method = method, configuring ? 0 : LOCKED;
}

static void sample(uint64_t dispatch, uint64_t time, int issued) {
    // Chiplet 1, slot 2, SIMD 3, unit 5 and engine 6.
    uint64_t hardware = 1 | 2 << 6 | 3 << 13 | 5 << 19 | 6 << 24, pc = 0x1000 + 8 * issued;
    uint64_t place[] = {hardware, CODE_OBJECT, pc, 0xff}, launch[] = {time, dispatch, dispatch, 0};
    if (sampling.method == 1) {
        char *record = add_record(sampling.buffer, 2, 3, 104);
        memcpy(record + 16, place, 32), memcpy(record + 48, (uint32_t[]){7, 8, 9, 12}, 16), memcpy(record + 64, launch, 32);
        // A matrix instruction, or a wait for a count; the arbiter issued a scalar one and stalled on LDS.
        record[9] = 4, record[10] = issued | 2 << 1, AT(uint32_t, record, 96) = 3 | 1 << 9 | 1 << 18;
    } else {
        char *record = add_record(sampling.buffer, 2, 2, 88);
        memcpy(record + 8, place, 32), memcpy(record + 40, launch, 32), memcpy(record + 72, (uint32_t[]){7, 8, 9, 4}, 16);
    }
}

int rocprofiler_configure_device_thread_trace_service(uint64_t context, uint64_t agent, char *parameters, size_t count, void *on_data, uint64_t tag) {
    memset(tracing.parameters, 0, sizeof tracing.parameters);
    for (; count--; parameters += 24) tracing.parameters[AT(int, parameters, 0)] = AT(uint64_t, parameters, 8);
    if (tracing.parameters[8] && getenv("EARLY_ROCM")) return INVALID_ARGUMENT;
    uint64_t *set = tracing.parameters;
    printf("%s, unit %lu, engines %#lx, buffer %lu, no detail %lu\n", tracing.on_launch ? "dispatch" : "device", set[0], set[1], set[2], set[8]);
    return tracing.context = context, tracing.on_data = on_data, configuring ? 0 : LOCKED;
}

int rocprofiler_configure_dispatch_thread_trace_service(uint64_t context, uint64_t agent, char *parameters, size_t count, void *on_launch, void *on_data, void *data) {
    return tracing.on_launch = on_launch, rocprofiler_configure_device_thread_trace_service(context, agent, parameters, count, on_data, 0);
}

static void replay(uint64_t tag) {
    static char trace[4 << 20];
    FILE *file = fopen(getenv("ATT_FILE"), "rb");
    size_t size = fread(trace, 1, sizeof trace < tracing.parameters[2] ? sizeof trace : tracing.parameters[2], file);
    fclose(file);
    for (int engine = 0; engine < ENGINES; engine++) {
        if (tracing.parameters[1] >> engine & 1) tracing.on_data(GPU, engine, trace, size, tag);
    }
}

static int set_config(uint64_t context, uint64_t config) { return counting.config = config, 0; }

static int switch_context(uint64_t context, int on) {
    int traces = context == tracing.context && !tracing.on_launch, counts = context == counting.context && counting.on_start;
    if ((traces || counts || context == sampling.context) && !runtime_is_up) return NO_RUNTIME;
    if (on && counts) counting.readings = 0, counting.on_start(context, GPU, set_config, NULL);
    if (!on && traces && started[context]) replay(0);
    return started[context] = on, 0;
}

// Given the record of a dispatch.
static void run_services(uint64_t *record) {
    uint64_t id = record[2], start = record[5], config = 0, tag = 0;
    if (started[counting.context] && counting.on_launch) {
        struct counted counted = {168, {id}, start, record[6]};
        struct value values[2 * COUNTERS];
        memcpy(counted.info, &record[7], 128);
        counting.on_launch(counted, &config, &tag, NULL);
        if (config == 55) counting.on_values(counted, values, count(values, id), tag, NULL);
    }
    if (started[sampling.context]) {
        sample(id, start + 100, 0), sample(id, start + 200, 0), sample(id, start + 300, 1);
        if (getenv("INVALID")) add_record(sampling.buffer, 2, 1, 8);
    }
    if (started[tracing.context] && tracing.on_launch) {
        if (tracing.on_launch(GPU, 0xabc, (struct correlation){id}, kernel, id, NULL, &tag) == 3) replay(tag);
    }
}
