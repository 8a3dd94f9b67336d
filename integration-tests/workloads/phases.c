// phases PERCENT: ranges that sleep, of which `solve` takes PERCENT of its usual time.
#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>
#include <unistd.h>

static void phase(const char *name, int microseconds) {
    nvtxRangePushA(name);
    usleep(microseconds);
    nvtxRangePop();
}

int main(int argc, char **argv) {
    for (int round = 0; round < 16; round++) {
        phase("read", 40000);
        phase("solve", 600 * atoi(argv[1]));
    }
}
