// nvtx forms | nvtx payloads | nvtx many COUNT, which prints the nanoseconds per push and pop.
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void *end_elsewhere(void *id) {
    nvtxNameOsThreadA(gettid(), "a name far longer than the kernel allows");
    nvtxRangeEnd(*(nvtxRangeId_t *)id);
    return NULL;
}

static void forms(void) {
    nvtxDomainHandle_t io = nvtxDomainCreateA("io");
    nvtxEventAttributes_t event = {.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED, event.message.registered = nvtxDomainRegisterStringA(io, "read");
    event.payloadType = NVTX_PAYLOAD_TYPE_INT32, event.payload.iValue = -7;
    nvtxRangePop();
    if (nvtxRangePushA("outer") != 0 || nvtxRangePushW(L"wide \u00e9") != 1) abort();
    // Each domain has a stack of its own, so these two overlap.
    if (nvtxDomainRangePushEx(io, &event) != 0 || nvtxRangePop() != 1 || nvtxDomainRangePop(io) != 0) abort();
    event.messageType = NVTX_MESSAGE_TYPE_ASCII, event.message.ascii = "loss";
    event.payloadType = NVTX_PAYLOAD_TYPE_DOUBLE, event.payload.dValue = 0.5;
    nvtxMarkEx(&event);
    nvtxRangeId_t id = nvtxRangeStartA("handed over");
    pthread_t thread;
    pthread_create(&thread, NULL, end_elsewhere, &id);
    pthread_join(thread, NULL);
    raise(SIGKILL);
}

static int payloads(void) {
    nvtxPayloadData_t data = {NVTX_TYPE_PAYLOAD_SCHEMA_RAW, 4, "data"};
    nvtxRangePushA("outer");
    nvtxRangePushPayload(NULL, &data, 1);
    nvtxRangePop();
    nvtxMarkPayload(NULL, &data, 1);
    nvtxRangeEndPayload(NULL, nvtxRangeStartPayload(NULL, &data, 1), &data, 1);
    return nvtxRangePopPayload(NULL, &data, 1) != 0 || !nvtxDomainIsEnabled(NULL);
}

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "forms")) forms();
    if (!strcmp(argv[1], "payloads")) return payloads();
    long count = atol(argv[2]);
    double start_ns = now_ns();
    for (long i = 0; i < count; i++) nvtxRangePushA("forward pass"), nvtxRangePop();
    printf("%.1f\n", (now_ns() - start_ns) / count);
}
