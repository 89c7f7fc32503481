// Prints the ferry_transports of a window, or "missing". With an argument, it then puts out of range.
#include "check.h"

int main(int argc, char **argv)
{
    MPI_Win win;
    char *base;
    (void)argv;
    start();
    PMPI_Win_allocate(16, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    if (rank == 0)
        printf("%s\n", hint_of(win, "ferry_transports"));
    MPI_Win_fence(0, win);
    if (rank == 0 && argc > 1)
        MPI_Put(base, 8, MPI_CHAR, 1, 3, 8, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    return finish();
}
