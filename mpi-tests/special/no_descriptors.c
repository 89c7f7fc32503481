// Rank 1 has no descriptor to spare: "at-first", until a window can be made, or "later", for good.
// With "softly", both ranks are only at their soft limit when they connect.
#include "check.h"
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

static int hoard[128], hoarded, is_soft;

static void take_all(void)
{
    while ((rank == 1 || is_soft) && (hoard[hoarded] = open("/dev/null", O_RDONLY)) >= 0)
        hoarded++;
}

int main(int argc, char **argv)
{
    is_soft = strcmp(argv[argc - 1], "softly") == 0;
    int is_later = is_soft || strcmp(argv[argc - 1], "later") == 0;
    MPI_Win win;
    void *base;
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, is_soft ? 256 : 128});
    if (!is_later)
        take_all();
    while (MPI_Win_allocate(4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win) != MPI_SUCCESS)
        if (hoarded)
            close(hoard[--hoarded]);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    while (hoarded)
        close(hoard[--hoarded]);
    if (is_later)
        take_all();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        expect_class("lock", MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win), is_later && !is_soft ? MPI_ERR_OTHER : MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);
    while (hoarded)
        close(hoard[--hoarded]);
    return finish();
}
