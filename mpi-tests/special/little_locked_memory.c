// Puts and gets 16 MiB under a locked-memory limit of that many KiB, uses a second window, and prints
// the transports.
#include "check.h"

enum { N = 4 << 20 };

int main(int argc, char **argv)
{
    static int data[N], back[N], memory[N];
    MPI_Win win, second;
    limit_locked_memory(atol(argv[argc - 1]) << 10);
    start();
    PMPI_Win_create(memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int i = 0; i < N; i++)
        data[i] = i;
    MPI_Win_lock_all(0, win);
    /* So that each rank pins its window before its buffers. */
    MPI_Put(data, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, win);
    MPI_Win_flush_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Put(data, N, MPI_INT, 1 - rank, 0, N, MPI_INT, win);
    MPI_Win_flush_all(win);
    MPI_Get(back, N, MPI_INT, 1 - rank, 0, N, MPI_INT, win);
    MPI_Win_unlock_all(win);
    same("difference", 0, memcmp(data, back, sizeof data), 0);
    PMPI_Win_create(back, sizeof back, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &second);
    MPI_Win_fence(0, second);
    MPI_Put(&data[7], 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, second);
    MPI_Win_fence(0, second);
    same("value in the second window", 0, back[0], 7);
    MPI_Win_free(&second);
    if (rank == 0)
        printf("%s\n", hint_of(win, "ferry_transports"));
    MPI_Win_free(&win);
    return finish();
}
