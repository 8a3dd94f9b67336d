// allreduce SLOW_RANK: 16 steps that each end in an MPI_Allreduce. With -1, each rank in turn is the slow one.
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, sum, slow = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < 16; step++) {
        nvtxRangePushA("step");
        nvtxRangePushA("load");
        usleep(rank == (slow < 0 ? step % size : slow) ? 80000 : 10000);
        nvtxRangePop();
        nvtxRangePushA("MPI_Allreduce");
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        nvtxRangePop();
        nvtxRangePop();
    }
    MPI_Finalize();
    return sum != size * (size - 1) / 2;
}
