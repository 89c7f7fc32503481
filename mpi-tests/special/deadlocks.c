// Waits for ever in each way that ferry explains, on nine ranks. Its messages go to standard output.
#include "check.h"
#include <unistd.h>

static MPI_Win named(const char *name, MPI_Comm comm)
{
    MPI_Win win;
    void *base;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, comm, &base, &win);
    MPI_Win_set_name(win, name);
    return win;
}

int main(void)
{
    MPI_Comm part;
    MPI_Group all, others;
    start();
    dup2(STDOUT_FILENO, STDERR_FILENO);
    MPI_Comm_split(MPI_COMM_WORLD, rank < 3, 0, &part);
    MPI_Win first = named("first", part), second = named("second", part);
    MPI_Comm_group(part, &all);
    /* Ranks 0 to 2 each hold a lock that the one before wants, on two windows. */
    if (rank < 3)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, rank == 1 ? second : first);
    /* The others are ranks 0 to 5 of their windows. The first of them makes no more MPI calls. */
    if (rank == 3)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, first);
    MPI_Barrier(MPI_COMM_WORLD);
    switch (rank) {
    case 0 ... 2:
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, (rank + 1) % 3, 0, rank == 0 ? second : first);
        break;
    case 3:
        pause();
        break;
    case 4:
        MPI_Win_lock_all(0, first);
        break;
    case 5:
        MPI_Group_incl(all, 1, (int[]){0}, &others);
        MPI_Win_start(others, 0, second);
        break;
    case 6:
        MPI_Group_incl(all, 2, (int[]){0, 4}, &others);
        MPI_Win_post(others, 0, second);
        MPI_Win_wait(second);
        break;
    case 7:
        MPI_Group_incl(all, 1, (int[]){3}, &others);
        MPI_Win_start(others, 0, second);
        MPI_Win_complete(second);
        /* fall through */
    default:
        MPI_Win_fence(0, second);
    }
    fail("a wait has ended");
    return finish();
}
