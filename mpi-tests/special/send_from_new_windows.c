// Window memory is the buffer of a send and a receive, in one window after another at the same
// address. A registration cache that has not heard of the old pages' end would go on using them.
#include "check.h"

enum { MESSAGE = 1 << 20, ROUNDS = 3 };

static void exchange(char *buffer, int round)
{
    long wrong = 0;
    memset(buffer, rank == 0 ? round : 0, MESSAGE);
    if (rank == 0)
        MPI_Send(buffer, MESSAGE, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    else
        MPI_Recv(buffer, MESSAGE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < MESSAGE; i++)
        wrong += buffer[i] != round;
    same("wrong bytes in round", round, wrong, 0);
}

/* In a shared window, the second rank's part lies in memory that the first rank frees. */
static void run(const char *name, typeof(MPI_Win_allocate) allocate, MPI_Aint bytes)
{
    stage = name;
    for (int round = 1; round <= ROUNDS; round++) {
        char *base;
        MPI_Win win;
        allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
        exchange(base, round);
        MPI_Win_free(&win);
    }
}

int main(void)
{
    start();
    run("small allocated", MPI_Win_allocate, 2 << 20);
    run("large allocated", MPI_Win_allocate, 80 << 20);
    run("small shared", MPI_Win_allocate_shared, 2 << 20);
    run("large shared", MPI_Win_allocate_shared, 80 << 20);
    return finish();
}
