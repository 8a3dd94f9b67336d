// Preloaded into an OpenCL program, prints how many kernels it launched.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

static long launches;

int clEnqueueNDRangeKernel(void *a, void *b, unsigned c, void *d, void *e, void *f, unsigned g, void *h, void *i) {
    __typeof__(clEnqueueNDRangeKernel) *real = dlsym(RTLD_NEXT, "clEnqueueNDRangeKernel");
    return launches++, real(a, b, c, d, e, f, g, h, i);
}

__attribute__((destructor)) static void report(void) {
    if (launches) printf("launches: %ld\n", launches);
}
