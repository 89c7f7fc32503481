// MPI_Finalize returns normally when a window has been used, its epochs are closed, and it was
// never freed. (Opinions differ on whether the standard allows leaving it.)
// beyond the standard
// ranks: 2
#include "check.h"

static void run(int flavor)
{
    int *base, value = rank + 1;
    MPI_Win win;
    if (flavor == ALLOCATE) {
        MPI_Win_allocate(16, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    } else {
        static int memory[4];
        base = memory;
        MPI_Win_create(base, 16, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    }
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1 - rank, 0, win);
    MPI_Put(&value, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, win);
    MPI_Win_unlock(1 - rank, win);
    begin_local(win);
    same("value", 0, *base, 2 - rank);
    end_local(win);
}

int main(void)
{
    start();
    for_each_flavor(DYNAMIC, run);
    return finish();
}
