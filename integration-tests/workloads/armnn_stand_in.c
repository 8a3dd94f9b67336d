// A later Arm NN, whose options tracebus does not know; and, with -DPROGRAM, a program that loads it privately.
#include <dlfcn.h>

#ifdef PROGRAM
int main(int count, char **arguments) {
    int (*run)(void) = dlsym(dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL), "run");
    return run();
}
#else
void *create_raw(const char *options) __asm__("_ZN5armnn8IRuntime9CreateRawERKNS0_15CreationOptionsE");

static const char defaults[400];

void *create_raw(const char *options) { return options == defaults ? (void *)options : 0; }

// Fails unless its own options arrive.
int run(void) { return !create_raw(defaults); }
#endif
