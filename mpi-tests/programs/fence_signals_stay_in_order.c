// A fence's signal may follow its operations as a message. The next fence has none, and on one host
// its signal is a store, which must not arrive first.
// ranks: 2
// with: osc_ferry_single_copy=0
// needs: shm
#include "check.h"

int main(void)
{
    start();
    struct window w = open_window(CREATE, sizeof(long), MPI_COMM_WORLD);
    for (long turn = 1; turn <= 20000; turn++) {
        MPI_Win_fence(0, w.win);
        if (rank == 0)
            MPI_Put(&turn, 1, MPI_LONG, 1, 0, 1, MPI_LONG, w.win);
        MPI_Win_fence(0, w.win);
        if (rank == 1 && *(long *)w.base != turn) {
            same("value after the fence", turn, *(long *)w.base, turn);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
