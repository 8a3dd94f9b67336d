/* The interface of loaded tracebus collectors. docs/plugins.md is the guide.
 *
 * A plugin is a shared library that exports tracebus_plugin(). It links nothing of tracebus: all it can call
 * is in the tracebus_host table that it is handed. Strings are UTF-8 and end in NUL, and tracebus copies them.
 * Each table starts with a version and its own size; later releases only add members at the end.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef TRACEBUS_H
#define TRACEBUS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TRACEBUS_ABI_VERSION 1

/* Shapes: how the events of a kind sit in time. */
enum {
    TRACEBUS_SLICE,   /* from start to end */
    TRACEBUS_INSTANT, /* at start */
    TRACEBUS_COUNTER, /* from start on; each INT, UINT and FLOAT field is a series */
    TRACEBUS_SAMPLE,  /* what was running at start */
    TRACEBUS_ROW      /* belongs to the slice that begins at start on its track, or is TRACEBUS_UNTIMED */
};

/* Types of fields, with the member of tracebus_value that each uses. Settings are INT, UINT, FLOAT, BOOL or TEXT. */
enum {
    TRACEBUS_INT,      /* i */
    TRACEBUS_UINT,     /* u */
    TRACEBUS_ADDRESS,  /* u, shown in hexadecimal */
    TRACEBUS_FLOAT,    /* f */
    TRACEBUS_BOOL,     /* u */
    TRACEBUS_NAME,     /* u, from name(): for strings that repeat */
    TRACEBUS_TEXT,     /* text: for strings that do not; past 30,000 bytes in one event it is cut */
    TRACEBUS_STACK,    /* u, from stack() */
    TRACEBUS_FLOW_OUT, /* u, below 2^44: an arrow starts here ... */
    TRACEBUS_FLOW_IN   /* u: ... and ends at the event of this collector and process with the same number */
};

/* Flags of an event. */
enum {
    TRACEBUS_TICKS = 1, /* start and end came from ticks(), not now_ns() */
    TRACEBUS_UNFINISHED = 2,
    TRACEBUS_UNTIMED = 4
};

/* Tracks that always exist. In the recorder, both are the track of the machine. */
#define TRACEBUS_THREAD 0u /* the thread that calls emit() */
#define TRACEBUS_PROCESS 0xffffffffu

/* Where a collector runs. */
enum {
    TRACEBUS_IN_RECORDER,
    TRACEBUS_IN_PROGRAM /* preloaded into each process, where it may also interpose functions */
};

typedef struct tracebus_field {
    const char *name;
    uint32_t type;
    const char *unit; /* or NULL */
} tracebus_field;

typedef union tracebus_value {
    int64_t i;
    uint64_t u;
    double f;
    const char *text;
} tracebus_value;

typedef struct tracebus_event {
    uint32_t kind;
    uint32_t track;
    uint32_t name;
    uint32_t flags;
    int64_t start;
    int64_t end;     /* slices only */
    uint64_t absent; /* bit N leaves field N out */
} tracebus_event;

/* It lasts as long as the process. Any thread may call it, and ids stay valid after fork.
 * emit(), now_ns() and ticks() neither allocate nor lock inside the program; the others may allocate. */
typedef struct tracebus_host tracebus_host;
struct tracebus_host {
    uint32_t version;
    uint32_t size;

    /* Trace time: nanoseconds of CLOCK_BOOTTIME. */
    int64_t (*now_ns)(const tracebus_host *);
    /* A cheaper clock with no known unit, only for events with TRACEBUS_TICKS. */
    int64_t (*ticks)(const tracebus_host *);

    /* These four give the same id for the same arguments. Call them ahead of time, not for each event.
     * A collector may have 256 kinds, and a kind 62 fields. */
    uint32_t (*kind)(const tracebus_host *, const char *name, uint32_t shape, const tracebus_field *, size_t count);
    uint32_t (*name)(const tracebus_host *, const char *text);
    uint32_t (*track)(const tracebus_host *, uint32_t parent, const char *name);
    uint32_t (*stack)(const tracebus_host *, const char *const *functions_outermost_first, size_t count);

    /* One value for each field of the kind; NULL if it has none. */
    void (*emit)(const tracebus_host *, const tracebus_event *, const tracebus_value *);
    /* Reports lost events, and marks the trace incomplete. dropped is 0 if the number is unknown. */
    void (*gap)(const tracebus_host *, const char *reason, uint64_t dropped);
    /* Tells the user something that is no loss. */
    void (*note)(const tracebus_host *, const char *text);

    /* A declared setting, already checked against its type, as text ("true" or "false" for a BOOL); NULL if it
     * has no value. The name "" gives all settings as a JSON object. The text lasts as long as the host. */
    const char *(*setting)(const tracebus_host *, const char *name);
    /* The program's process id. In the recorder it is 0 during start(), which comes before the launch. */
    int32_t (*pid)(const tracebus_host *);
    /* In the recorder, during start(): sets a variable in the program's environment. */
    void (*set_variable)(const tracebus_host *, const char *name, const char *value);

    /* For the Rust crate, which has a bus of its own inside the plugin. */
    void (*relay_definitions)(const tracebus_host *, const char *json);
    void (*relay_batch)(const tracebus_host *, uint32_t kind, const uint64_t *words, size_t count, const char *text);
};

typedef struct tracebus_setting {
    const char *name;
    uint32_t type;
    const char *default_value; /* as text, such as "50" or "true"; or NULL */
    const char *description;
} tracebus_setting;

/* Each function may be NULL. It returns NULL, or a message that says why it failed and stays valid after the
 * return. A failed start() in the recorder stops the run; any other failure marks the trace incomplete, and the
 * collector is called no more. */
typedef struct tracebus_collector {
    uint32_t version; /* TRACEBUS_ABI_VERSION */
    uint32_t size;    /* sizeof(tracebus_collector) */
    const char *name; /* its table in a profile is [collectors.NAME] */
    const char *description;
    uint32_t place;
    uint32_t poll_period_ms; /* kept to within 10 ms; 0 for as often as the recorder wakes */
    const tracebus_setting *settings;
    size_t setting_count;

    /* In the recorder, just before the launch; in the program, before main() of each process. */
    const char *(*start)(const tracebus_host *, void **state);
    /* In the recorder only. It should return promptly: the recorder reads no events meanwhile. */
    const char *(*poll)(const tracebus_host *, void *state);
    /* In the recorder, after the program; in the program, when a process calls exit(). */
    const char *(*stop)(const tracebus_host *, void *state);

    /* For the Rust crate, in place of settings: a JSON Schema, and a function that takes settings as JSON and
     * returns NULL or {"path": [keys], "message": text}. */
    const char *schema;
    const char *(*check)(const struct tracebus_collector *, const char *json);
} tracebus_collector;

/* The one symbol that a plugin exports: its collector with this index, or NULL past the last. */
__attribute__((visibility("default"))) const tracebus_collector *tracebus_plugin(uint32_t index);

#ifdef __cplusplus
}
#endif

#endif
