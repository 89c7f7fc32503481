// Windows work for a user without privileges, even one who may lock no memory, and (with the
// argument "undumpable") whose processes may not look into each other. Root becomes such a user after
// MPI_Init, which must read root's files. Open MPI's shared memory would be root's, so it is off.
// ranks: 2
// with: btl=self,tcp btl_tcp_if_include=lo
// also: btl=self,tcp btl_tcp_if_include=lo -- undumpable
// needs: one host
#define _GNU_SOURCE
#include "check.h"
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { N = 1 << 18, NOBODY = 65534 };

static void give_up_privileges(int is_dumpable)
{
    same("setrlimit", 0, setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}), 0);
    if (geteuid() == 0) {
        same("setgroups", 0, setgroups(0, NULL), 0);
        same("setresgid", 0, setresgid(NOBODY, NOBODY, NOBODY), 0);
        same("setresuid", 0, setresuid(NOBODY, NOBODY, NOBODY), 0);
    }
    same("prctl", 0, prctl(PR_SET_DUMPABLE, is_dumpable), 0);
}

static void run(int flavor)
{
    static int data[N], back[N];
    struct window w = open_window(flavor, sizeof data, MPI_COMM_WORLD);
    int peer = 1 - rank;
    for (int i = 0; i < N; i++)
        data[i] = i + flavor;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, w.win);
    MPI_Put(data, N, MPI_INT, peer, w.at[peer], N, MPI_INT, w.win);
    MPI_Win_flush(peer, w.win);
    MPI_Accumulate(data, N, MPI_INT, peer, w.at[peer], N, MPI_INT, MPI_SUM, w.win);
    MPI_Win_flush(peer, w.win);
    MPI_Get(back, N, MPI_INT, peer, w.at[peer], N, MPI_INT, w.win);
    MPI_Win_unlock(peer, w.win);
    for (int i = 0; i < N; i++)
        same("element", i, back[i], 2 * data[i]);
    close_window(&w, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    start();
    give_up_privileges(strcmp(argv[argc - 1], "undumpable") != 0);
    MPI_Barrier(MPI_COMM_WORLD);
    for_each_flavor(FLAVORS, run);
    return finish();
}
