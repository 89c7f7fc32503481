// Waits for ever in the calls that deadlocks.c leaves out, on nine ranks in groups of three. Its messages
// go to standard output.
#include "check.h"
#include <signal.h>
#include <unistd.h>

int main(void)
{
    static long memory, value;
    MPI_Comm group;
    MPI_Win win;
    MPI_Request request;
    start();
    dup2(STDOUT_FILENO, STDERR_FILENO);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 3, 0, &group);
    MPI_Win_create(&memory, sizeof memory, 1, MPI_INFO_NULL, group, &win);
    MPI_Win_set_name(win, "old");
    MPI_Barrier(MPI_COMM_WORLD);
    /* Each group's last rank keeps it waiting. */
    if (rank % 3 == 2)
        rank == 8 ? raise(SIGSTOP) : pause();
    nap_ms(500);
    if (rank < 3)
        MPI_Win_create_dynamic(MPI_INFO_NULL, group, &win);
    else if (rank < 6)
        MPI_Win_free(&win);
    MPI_Win_lock_all(0, win);
    MPI_Rget(&value, 1, MPI_LONG, 2, 0, 1, MPI_LONG, win, &request);
    rank == 6 ? MPI_Wait(&request, MPI_STATUS_IGNORE) : MPI_Win_flush_all(win);
    fail("a wait has ended");
    return finish();
}
