// control_flow SCENARIO: every way to leave a function. Each scenario prints what it computed.
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <dlfcn.h>
#include <pthread.h>
#include <stdexcept>
#include <string>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define TRACED extern "C" __attribute__((noipa))

static volatile long sink;
// A statement after a call keeps it from being a tail call.
#define CALL(call) do { call; sink = sink + 1; } while (0)

TRACED void t_leaf() { sink = sink + 1; }

// Untraced time, which a call that has ended must not cover.
static void rest() {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
}

static int cleaned;
TRACED void t_clean() { cleaned++; }
struct Guard {
    ~Guard() { CALL(t_clean()); }
};

TRACED void t_throw() { throw std::runtime_error("thrown"); }
TRACED void t_pass() { Guard guard; CALL(t_throw()); }
TRACED void t_rethrow() {
    try { CALL(t_pass()); } catch (...) { throw; }
}
TRACED void t_exceptions() {
    for (int round = 0; round < 3; round++) {
        try { CALL(t_rethrow()); } catch (const std::exception &error) { puts(error.what()); }
        rest();
    }
    printf("%d\n", cleaned);
}

static jmp_buf target;
TRACED void t_jump() { longjmp(target, 7); }
TRACED void t_descend(int depth) {
    if (depth) CALL(t_descend(depth - 1));
    else CALL(t_jump());
}
TRACED void t_longjmp() {
    for (volatile int round = 0; round < 3; round = round + 1) {
        if (setjmp(target)) puts("jumped");
        else t_descend(1);
        rest();
    }
}

TRACED int t_odd(int n);
TRACED int t_even(int n) { sink = n; return n == 0 ? 1 : t_odd(n - 1); }
TRACED int t_odd(int n) { sink = n; return n == 0 ? 0 : t_even(n - 1); }
TRACED void t_last() { sink = 2; }
TRACED void t_first() { sink = 1; t_last(); }
TRACED void t_tail() { t_first(); CALL(t_leaf()); }
TRACED void t_mutual() { printf("%d\n", t_even(20000)); sink = 0; }

TRACED int t_recurse(int depth) {
    int below = depth ? t_recurse(depth - 1) : 0;
    sink = below;
    return below + 1;
}
TRACED void t_deep() { printf("%d\n", t_recurse(49999)); sink = 0; }

static volatile sig_atomic_t handled;
static sigjmp_buf escape;
TRACED void t_in_handler() { handled = handled + 1; }
TRACED void t_handler(int) { CALL(t_in_handler()); }
TRACED void t_escape(int) { CALL(t_in_handler()); siglongjmp(escape, 1); }
TRACED void t_raise() { CALL(raise(SIGALRM)); }

static void handle(void (*handler)(int), void *stack) {
    stack_t alternate = {stack, 0, 1 << 16};
    if (stack) sigaltstack(&alternate, nullptr);
    struct sigaction action = {};
    action.sa_handler = handler;
    action.sa_flags = stack ? SA_ONSTACK : 0;
    sigaction(SIGALRM, &action, nullptr);
}

// The handler's stack lies above the frames that it interrupts.
TRACED void t_signals() {
    char stack[1 << 16];
    handle(t_handler, stack);
    t_raise();
    handle(t_escape, stack);
    if (!sigsetjmp(escape, 1)) t_raise();
    rest();
    printf("%d\n", handled);
}

static void set_timer(int period_us) {
    itimerval timer = {{0, period_us}, {0, period_us}};
    setitimer(ITIMER_REAL, &timer, nullptr);
}

// Most of these signals land in the hooks.
TRACED void t_storm() {
    long calls = 0;
    handle(t_handler, nullptr);
    set_timer(50);
    for (; handled < 200; calls++) t_leaf();
    set_timer(0);
    printf("[%d, %ld]\n", handled, calls);
}

TRACED void t_timeouts() {
    handle(t_escape, nullptr);
    while (handled < 50) {
        if (sigsetjmp(escape, 1)) continue;
        ualarm(20, 0);
        for (;;) t_leaf();
    }
    CALL(t_last());
}

static std::atomic<bool> waiting;
TRACED void t_wait() { for (waiting = true;;) pause(); }
TRACED void t_quit() { pthread_exit(nullptr); }
TRACED void t_guarded(void (*call)()) { Guard guard; sink = 0; CALL(call()); }
TRACED void *t_thread(void *call) { Guard guard; t_guarded((void (*)())call); return call; }
TRACED void t_cancel() {
    pthread_t cancelled, leaving;
    void *result;
    pthread_create(&cancelled, nullptr, t_thread, (void *)t_wait);
    while (!waiting) usleep(100);
    pthread_cancel(cancelled);
    pthread_join(cancelled, &result);
    pthread_create(&leaving, nullptr, t_thread, (void *)t_quit);
    pthread_join(leaving, nullptr);
    printf("%d %d\n", result == PTHREAD_CANCELED, cleaned);
}

TRACED pid_t t_spawn() { pid_t pid = fork(); sink = pid; return pid; }
TRACED void t_fork() {
    int status;
    if (t_spawn() == 0) {
        t_first();
        _exit(3);
    }
    wait(&status);
    printf("%d\n", WEXITSTATUS(status));
    if (vfork() == 0) _exit(4);
    wait(&status);
    CALL(t_leaf());
}

static ucontext_t scheduler, task;
TRACED void t_yield() { CALL(swapcontext(&task, &scheduler)); }
TRACED void t_task() { for (int step = 0; step < 3; step++) { printf("%d\n", step); t_yield(); } }
TRACED void t_resume() { CALL(swapcontext(&scheduler, &task)); }
TRACED void t_coroutines() {
    char stack[1 << 16];
    getcontext(&task);
    task.uc_stack = {stack, 0, sizeof stack};
    task.uc_link = &scheduler;
    makecontext(&task, t_task, 0);
    for (int step = 0; step < 4; step++) t_resume();
    sink = 0;
}

// Found only through this program's own search path.
TRACED void t_libraries() {
    for (int round = 0; round < 3; round++) {
        void *library = dlopen("libpatched.so", RTLD_NOW);
        printf("%d\n", ((int (*)(int))dlsym(library, "t_exported"))(round));
        dlclose(library);
    }
    sink = 0;
}

TRACED void t_sleep() { CALL(usleep(300000)); }
TRACED void t_durations() {
    for (int call = 0; call < 100; call++) t_leaf();
    CALL(t_sleep());
}

// Its first bytes hold the call.
TRACED void t_thin() { CALL(t_leaf()); }
TRACED void t_spin() {
    while (clock() < CLOCKS_PER_SEC / 20)
        for (int call = 0; call < 10000; call++) t_thin();
}
TRACED void t_busy() {
    pid_t child = fork();
    t_spin();
    if (!child) _exit(0);
    CALL(wait(nullptr));
}

static pthread_mutex_t contended = PTHREAD_MUTEX_INITIALIZER;
TRACED void t_take() { CALL(pthread_mutex_lock(&contended)); }
TRACED void t_give() { sink = 0; pthread_mutex_unlock(&contended); }
TRACED void *t_waiter(void *) { t_take(); t_give(); return nullptr; }
TRACED void t_contended() {
    pthread_t waiter;
    t_take();
    pthread_create(&waiter, nullptr, t_waiter, nullptr);
    while (__atomic_load_n(&contended.__data.__lock, __ATOMIC_RELAXED) != 2) usleep(1000);
    t_give();
    CALL(pthread_join(waiter, nullptr));
}

TRACED void t_crash() { CALL(t_leaf()); CALL(raise(SIGKILL)); }

int main(int, char **argv) {
    CALL(((void (*)())dlsym(RTLD_DEFAULT, (std::string("t_") + argv[1]).c_str()))());
}
