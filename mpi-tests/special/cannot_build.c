// ferry cannot start on rank 1. Windows of every kind work all the same, and are ferry's once it can.
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <errno.h>
#include <sys/random.h>

static int is_broken;

ssize_t getrandom(void *buffer, size_t bytes, unsigned flags)
{
    if (is_broken && bytes && is_in_ferry(__builtin_return_address(0)))
        return errno = EIO, -1;
    return ((typeof(getrandom) *)dlsym(RTLD_NEXT, "getrandom"))(buffer, bytes, flags);
}

static void use(MPI_Win win, const int *own)
{
    same("is ferry's", 0, strcmp(hint_of(win, "ferry_transports"), "missing") != 0, stage[0] == 'l');
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    same("value", 0, *own, (rank + size - 1) % size);
    MPI_Win_free(&win);
}

int main(void)
{
    MPI_Win win;
    int *own, cell;
    start();
    is_broken = rank == 1;
    PMPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win), use(win, &cell);
    PMPI_Win_allocate(sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win), use(win, own);
    PMPI_Win_allocate_shared(sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win), use(win, own);
    is_broken = 0, stage = "later";
    PMPI_Win_allocate(sizeof cell, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win), use(win, own);
    return finish();
}
