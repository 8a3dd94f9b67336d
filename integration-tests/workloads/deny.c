// deny perf|flock COMMAND...: runs the command where perf events are refused, as in most containers, or where files
// cannot be locked, as on some cluster file systems.
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <fcntl.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)

int main(int argc, char **argv) {
    int perf = !strcmp(argv[1], "perf");
    struct sock_filter rules[] = {
        LOAD(nr),
        IF(perf ? SYS_perf_event_open : SYS_flock, 4, 0),
        IF(perf ? -1 : SYS_fcntl, 0, 4),
        LOAD(args[1]),
        IF(F_SETLK, 1, 0),
        IF(F_SETLKW, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (perf ? EPERM : ENOLCK)),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 99;
    return execvp(argv[2], argv + 2), 98;
}
