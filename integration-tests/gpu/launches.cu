// launches two | exit COUNT | kill COUNT | graph
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <unistd.h>

__global__ void hipKernelLaunch(int *data) { data[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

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
    // 64 nodes, replayed 8 times.
    if (!strcmp(argv[1], "graph")) {
        cudaStream_t stream;
        cudaGraph_t graph;
        cudaGraphExec_t executable;
        cudaStreamCreate(&stream);
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
        for (int i = 0; i < 64; i++) hipKernelLaunch<<<2, 256, 0, stream>>>(data);
        cudaStreamEndCapture(stream, &graph);
        cudaGraphInstantiate(&executable, graph);
        for (int i = 0; i < 8; i++) cudaGraphLaunch(executable, stream);
        return cudaStreamSynchronize(stream) != cudaSuccess;
    }
}
