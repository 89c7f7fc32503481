// Each epoch has the members of its own group, though the allocator gives a new group the address of
// the last. One that outlives its window and its epoch stays whole.
// ranks: 4
// also: osc_ferry_checks=races
// also: osc_ferry_alloc_mem=1
#include "check.h"

static void run(int flavor)
{
    struct window w = open_window(flavor, sizeof(int), MPI_COMM_WORLD);
    for (int round = 0; round < 12; round++) {
        int distance = 1 + round % (size - 1), target = (rank + distance) % size;
        MPI_Group from = only_rank((rank + size - distance) % size), to = only_rank(target);
        for (int again = 0; again < 2; again++) {
            MPI_Win_post(from, 0, w.win);
            MPI_Win_start(to, 0, w.win);
            MPI_Put(&rank, 1, MPI_INT, target, w.at[target], 1, MPI_INT, w.win);
            MPI_Win_complete(w.win);
            MPI_Win_wait(w.win);
            same("sender in round", round, *(int *)w.base, (rank + size - distance) % size);
        }
        if (round == 11)
            close_window(&w, MPI_COMM_WORLD);
        int members;
        MPI_Group_size(to, &members);
        same("members", round, members, 1);
        MPI_Group_free(&to);
        MPI_Group_free(&from);
    }
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
