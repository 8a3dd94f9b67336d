// launches two | exit COUNT | kill COUNT | graph [COMMAND] | transfers | window | busy COUNT | loop
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>
#include <thread>
#include <unistd.h>

__global__ void hipKernelLaunch(int *data) { data[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

__global__ void spin(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {}
}

static int *data;

static void launch_and_wait() {
    hipKernelLaunch<<<2, 256>>>(data);
    if (cudaDeviceSynchronize() != cudaSuccess) abort();
}

int main(int argc, char **argv) {
    if (argc < 2 || cudaMalloc(&data, 512 * sizeof *data) != cudaSuccess) return 1;
    if (!strcmp(argv[1], "two")) {
        launch_and_wait();
        std::thread(launch_and_wait).join();
    }
    if (!strcmp(argv[1], "exit")) {
        for (int i = 0; i < atoi(argv[2]); i++) hipKernelLaunch<<<2, 256>>>(data);
    }
    if (!strcmp(argv[1], "kill")) {
        for (int i = 0; i < atoi(argv[2]); i++) launch_and_wait(), usleep(500);
        raise(SIGKILL);
    }
    // Keeps the device busy with kernels of about 5 ms, and is killed behind a full queue.
    if (!strcmp(argv[1], "busy")) {
        for (int i = 0; i < atoi(argv[2]); i++) spin<<<1, 1>>>(10000000);
        sleep(1);
        raise(SIGKILL);
    }
    if (!strcmp(argv[1], "transfers")) {
        int host[512] = {0};
        cudaStream_t stream;
        cudaStreamCreate(&stream);
        cudaMemcpy(data, host, 1000, cudaMemcpyHostToDevice);
        cudaMemsetAsync(data, 1, 1024, stream);
        cudaMemcpyAsync(data + 256, data, 512, cudaMemcpyDeviceToDevice, stream);
        cudaStreamSynchronize(stream);
        cudaMemcpy(host, data, 100, cudaMemcpyDeviceToHost);
    }
    // Step N launches N kernels, which run long after it has ended. The profiler calls surround the third.
    if (!strcmp(argv[1], "window")) {
        for (int step = 1; step <= 6; step++) {
            if (step == 3) cudaProfilerStart();
            nvtxRangePushA("step");
            for (int i = 0; i < step; i++) spin<<<1, 1>>>(100000000);
            nvtxRangePop();
            if (step == 3) cudaProfilerStop();
            usleep(100000);
        }
        return cudaDeviceSynchronize() != cudaSuccess;
    }
    // For each line of input, prints the nanoseconds per launch of an empty kernel.
    if (!strcmp(argv[1], "loop")) {
        nvtxRangePushA("warm-up"), launch_and_wait(), nvtxRangePop();
        for (double ns = 0; printf("%.1f\n", ns), fflush(stdout), getchar() != EOF;) {
            auto start = std::chrono::steady_clock::now();
            for (int i = 0; i < 20000; i++) spin<<<1, 1>>>(0);
            cudaDeviceSynchronize();
            ns = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / 20000;
        }
    }
    // 64 nodes, replayed 8 times. Halfway through their capture, the command runs and a range begins.
    if (!strcmp(argv[1], "graph")) {
        cudaStream_t stream;
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamCreate(&stream);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        for (int i = 0; i < 64; i++) {
            if (i == 32 && argc > 2 && system(argv[2])) return 1;
            if (i == 32) nvtxRangePushA("rest");
            hipKernelLaunch<<<2, 256, 0, stream>>>(data);
        }
        if (cudaStreamEndCapture(stream, &graph) != cudaSuccess) return 1;
        cudaGraphInstantiate(&executable, graph);
        for (int i = 0; i < 8; i++) cudaGraphLaunch(executable, stream);
        return cudaStreamSynchronize(stream) != cudaSuccess;
    }
}
