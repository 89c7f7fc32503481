// After a fence, a long get sees the short put from before it, though the get takes a more direct path
// and the target is held up inside the fence.
// ranks: 2
// also: osc_ferry_alloc_mem=1
#include "check.h"
#include <signal.h>
#include <sys/time.h>

enum { N = 16 << 10, ROUNDS = 6 };

static void hold_up(int signal)
{
    (void)signal;
    nap_ms(20);
}

static void run(int flavor)
{
    static long back[N];
    struct window w = open_window(flavor, sizeof back, MPI_COMM_WORLD);
    MPI_Win_fence(0, w.win);
    for (long round = 1; round <= ROUNDS; round++) {
        int count = round % 2 ? N : N / 8;
        if (rank == 1) {
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL);
        } else {
            nap_ms(6);
            MPI_Put(&round, 1, MPI_LONG, 1, w.at[1], 1, MPI_LONG, w.win);
        }
        MPI_Win_fence(0, w.win);
        if (rank == 0)
            MPI_Get(back, count, MPI_LONG, 1, w.at[1], count, MPI_LONG, w.win);
        MPI_Win_fence(0, w.win);
        if (rank == 0)
            same("the put of round", round, back[0], round);
    }
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = hold_up, .sa_flags = SA_RESTART}, NULL);
    for_each_flavor(FLAVORS, run);
    return finish();
}
