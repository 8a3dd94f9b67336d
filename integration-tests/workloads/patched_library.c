// A library to trace, from its constructor on.
static volatile int base;

__attribute__((noipa)) static int t_hidden(int value) { return base + value; }

__attribute__((constructor)) static void t_construct(void) { base = t_hidden(40); }

int t_exported(int value) { return t_hidden(value) + 1; }
