// Prints what CUPTI reports for a small workload, for workloads/cupti_stand_in.c to replay without a GPU:
//   call CALLBACK_ID NAME CORRELATION RESULT
//   record KIND HEX_BYTES NAME
//   expect DURATION STREAM GRID_X GRID_Y BLOCK_X SHARED REGISTERS    (a kernel, as NVIDIA's header reads it)
// Build with: nvcc save_records.cu -lcupti
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cupti.h>

template <typename T> __global__ void scale(T *data, T factor) {
    __shared__ T staged[64];
    staged[threadIdx.x] = data[threadIdx.x];
    __syncthreads();
    data[threadIdx.x] = staged[63 - threadIdx.x] * factor;
}

extern "C" __global__ void clear(float *data) { data[threadIdx.x] = 0; }

static void on_call(void *, CUpti_CallbackDomain, CUpti_CallbackId id, const void *raw) {
    auto *call = (const CUpti_CallbackData *)raw;
    if (call->callbackSite == CUPTI_API_EXIT)
        printf("call %u %s %u %d\n", id, call->functionName, call->correlationId, *(int *)call->functionReturnValue);
}

static void lend(uint8_t **buffer, size_t *size, size_t *most) { *size = 1 << 20, *buffer = (uint8_t *)calloc(1, *size), *most = 0; }

static size_t size_of(CUpti_ActivityKind kind) {
    if (kind == CUPTI_ACTIVITY_KIND_MEMCPY) return sizeof(CUpti_ActivityMemcpy6);
    if (kind == CUPTI_ACTIVITY_KIND_MEMSET) return sizeof(CUpti_ActivityMemset4);
    return sizeof(CUpti_ActivityKernel10);
}

static void take(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t valid) {
    for (CUpti_Activity *record = nullptr; cuptiActivityGetNextRecord(buffer, valid, &record) == CUPTI_SUCCESS;) {
        auto *k = record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? (CUpti_ActivityKernel10 *)record : nullptr;
        printf("record %d ", record->kind);
        for (size_t i = 0; i < size_of(record->kind); i++) printf("%02x", ((uint8_t *)record)[i]);
        printf(" %s\n", k ? k->name : "-");
        if (k)
            printf("expect %lu %u %d %d %d %d %u\n", k->end - k->start, k->streamId, k->gridX, k->gridY, k->blockX,
                   k->staticSharedMemory + k->dynamicSharedMemory, k->registersPerThread);
    }
}

int main() {
    CUpti_SubscriberHandle subscriber;
    cuptiSubscribe(&subscriber, on_call, nullptr);
    cuptiActivityRegisterCallbacks(lend, take);
    for (auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET})
        cuptiActivityEnable(kind);
    float *data, host[64] = {};
    cudaStream_t stream;
    cudaMalloc(&data, 4096);
    cudaStreamCreate(&stream);
    cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
    cudaMemcpy(data, host, sizeof host, cudaMemcpyHostToDevice);
    cudaMemsetAsync(data, 0, 1024, stream);
    scale<<<dim3(3, 2), 64, 128>>>(data, 2.0f);
    scale<<<5, 64, 0, stream>>>((double *)data, 2.0);
    clear<<<1, 4096>>>(data); // Too many threads: the launch fails.
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    for (int i = 0; i < 3; i++) clear<<<1, 32, 0, stream>>>(data);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph);
    for (int i = 0; i < 2; i++) cudaGraphLaunch(executable, stream);
    cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost);
    cudaDeviceSynchronize();
    cuptiActivityFlushAll(1);
}
