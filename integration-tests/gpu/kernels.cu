// Kernels with known insides: `kernels each|small|busy|graph|window|threads|kill [ROUNDS]`. Prints a hash of all results.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cuda_profiler_api.h>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

constexpr size_t BYTES = 256 << 20;
constexpr int BLOCKS = 1056, THREADS = 256, SLOW_BLOCK = 5;

__global__ void copy(const float4 *in, float4 *out, size_t count) {
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        out[i] = in[i]; // waits for memory
}

__global__ void compute(float *out, int rounds) {
    float a = threadIdx.x, b = blockIdx.x, c = 1, d = 2;
#pragma unroll 64
    for (int i = 0; i < rounds; i++) a = a * 0.5f + 1, b = b * 0.2f + 2, c = c * 0.7f + 3, d = d * 0.1f + 4; // waits for arithmetic
    out[blockIdx.x * blockDim.x + threadIdx.x] = a + b + c + d;
}

// The first warp of one block keeps the others waiting at the barrier.
__global__ void uneven(const float *in, float *out, int rounds) {
    __shared__ float shared[THREADS];
    int block = blockIdx.x + gridDim.x * blockIdx.y;
    float value = in[block * blockDim.x + threadIdx.x];
    for (int i = block == SLOW_BLOCK && threadIdx.x < 32 ? 0 : rounds; i < rounds; i++) value = value * 0.999f + 1;
    shared[threadIdx.x] = value;
    __syncthreads();
    out[block * blockDim.x + threadIdx.x] = shared[blockDim.x - 1 - threadIdx.x];
}

int main(int argc, char **argv) {
    std::string mode = argv[1];
    int rounds = argc > 2 ? atoi(argv[2]) : 1;
    std::vector<float> host(2 * BLOCKS * THREADS);
    for (size_t i = 0; i < host.size(); i++) host[i] = i % 1001;
    float *in, *out, *results;
    cudaMalloc(&in, BYTES), cudaMalloc(&out, BYTES), cudaMalloc(&results, host.size() * 4);
    cudaMemset(in, 0, BYTES), cudaMemset(out, 0, BYTES), cudaMemset(results, 0, host.size() * 4);
    cudaMemcpy(in, host.data(), host.size() * 4, cudaMemcpyHostToDevice);
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    auto copies = [&] { copy<<<BLOCKS, THREADS, 0, stream>>>((float4 *)in, (float4 *)out, BYTES / 16); };
    auto computes = [&] { compute<<<BLOCKS, THREADS, 0, stream>>>(results, 8192); };
    // 80 threads are two and a half warps.
    auto waits = [&](cudaStream_t on) { uneven<<<dim3(4, 3), 80, 0, on>>>(in, results + BLOCKS * THREADS, 50000); };
    if (mode == "graph") {
        cudaGraph_t graph;
        cudaGraphExec_t instance;
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        computes(), waits(stream), computes();
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiate(&instance, graph);
        cudaGraphUpload(instance, stream);
        for (int i = 0; i < rounds; i++) cudaGraphLaunch(instance, stream);
    } else if (mode == "window") {
        for (int i = 0; i < rounds; i++) copies();
        cudaProfilerStart();
        for (int i = 0; i < rounds; i++) computes(), waits(stream);
        cudaProfilerStop();
        usleep(200000);
        for (int i = 0; i < rounds; i++) copies();
    } else if (mode == "threads") {
        std::thread other([&] { for (int i = 0; i < rounds; i++) waits(cudaStreamPerThread); });
        for (int i = 0; i < rounds; i++) copies();
        other.join();
    } else {
        for (int i = 0; i < rounds; i++) {
            if (mode == "each" || mode == "kill") copies();
            if (mode != "small") computes();
            if (mode != "busy") waits(stream);
        }
    }
    if (cudaDeviceSynchronize() != cudaSuccess) return 1;
    if (mode == "kill") usleep(300000), raise(SIGKILL);
    unsigned long long hash = 0;
    for (float *device : {results, out}) {
        cudaMemcpy(host.data(), device, host.size() * 4, cudaMemcpyDeviceToHost);
        for (size_t i = 0; i < host.size() * 4; i++) hash = hash * 1099511628211 + ((unsigned char *)host.data())[i];
    }
    printf("%llx\n", hash);
}
