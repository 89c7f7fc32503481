// Windows that fit in address space but not in memory are refused on every rank: one that is too
// large only with all ranks together, and the last of a series of smaller ones.
// ranks: 2
// needs: one host
// prints: cannot allocate a window of
#include "check.h"
#include <sys/sysinfo.h>

int main(void)
{
    struct sysinfo host;
    MPI_Win windows[64];
    void *base;
    int live = 0;
    start();
    sysinfo(&host);
    MPI_Aint all = (host.totalram + host.totalswap) * host.mem_unit;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Win_allocate(all / 3 * 2, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, windows) != MPI_SUCCESS, "granted");
    expect_class("shared", MPI_Win_allocate_shared(all / 3 * 2, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, windows), MPI_ERR_NO_MEM);
    while (live < 64 && MPI_Win_allocate(all / 64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &windows[live]) == MPI_SUCCESS)
        live++;
    CHECK(live >= 1 && live <= 32, "%d windows of 1/32 of all memory were granted", live);
    while (live > 0)
        MPI_Win_free(&windows[--live]);
    expect_class("after freeing", MPI_Win_allocate(all / 64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, windows), MPI_SUCCESS);
    MPI_Win_free(windows);
    return finish();
}
