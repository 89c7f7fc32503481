// Large puts and gets finish while the target stays out of MPI, when the kernel refuses single
// copy: from the start, or (with the argument "late") only after ferry has found it allowed.
// ranks: 2
// also: -- late
#include "check.h"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { N = 1 << 18 };

static void forbid_single_copy(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    same("seccomp", 0, prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

static void run(int flavor)
{
    static int data[N], back[N];
    struct window w = open_window(flavor, sizeof data + sizeof(int), MPI_COMM_WORLD);
    if (rank == 0) {
        int done = 1;
        for (int i = 0; i < N; i++)
            data[i] = i + flavor;
        MPI_Win_lock_all(0, w.win);
        MPI_Put(data, N, MPI_INT, 1, w.at[1], N, MPI_INT, w.win);
        MPI_Win_flush(1, w.win);
        MPI_Get(back, N, MPI_INT, 1, w.at[1], N, MPI_INT, w.win);
        MPI_Win_flush(1, w.win);
        MPI_Put(&done, 1, MPI_INT, 1, w.at[1] + sizeof data, 1, MPI_INT, w.win);
        MPI_Win_unlock_all(w.win);
        for (int i = 0; i < N; i++)
            same("element", i, back[i], i + flavor);
    }
    while (rank == 1 && !((volatile int *)w.base)[N]) {
    }
    close_window(&w, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    start();
    if (argc > 1 && strcmp(argv[1], "late") == 0)
        for_each_flavor(FLAVORS, run);
    forbid_single_copy();
    for_each_flavor(FLAVORS, run);
    return finish();
}
