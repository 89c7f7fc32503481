// A rank that is stopped for several times the timeout is only slow: before the first connection to
// it, and later with far more data on the way than its sockets hold.
// ranks: 2
// with: osc_ferry_timeout=1
#include "check.h"
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = 1 << 23 };

static void stop_for(long ms)
{
    pid_t self = getpid(), child = fork();
    if (child == 0) {
        nap_ms(ms);
        _exit(kill(self, SIGCONT));
    }
    raise(SIGSTOP);
    waitpid(child, NULL, 0);
}

int main(void)
{
    static int ones[N];
    start();
    struct window w = open_window(CREATE, sizeof ones, MPI_COMM_WORLD);
    for (int i = 0; i < N; i++)
        ones[i] = 1;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    for (int round = 0; round < 2; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1) {
            stop_for(round ? 5000 : 2500);
        } else {
            nap_ms(200);
            MPI_Accumulate(ones, N, MPI_INT, 1, 0, N, MPI_INT, MPI_SUM, w.win);
            MPI_Win_flush(1, w.win);
        }
    }
    MPI_Win_unlock_all(w.win);
    begin_local(w.win);
    for (int i = 0; i < N; i++)
        same("sum", i, ((int *)w.base)[i], 2 * rank);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
