// A rank whose locked memory is used up still connects to two peers, and moves long buffers to both.
// The limit is systemd's default of 8 MiB, and then no more than the first window has pinned.
// ranks: 3
// needs: verbs
// with: osc_ferry_transports=verbs osc_ferry_verbs_register_from=256k
// prints: raise the locked-memory limit
#include "check.h"

enum { BYTES = 700 << 10 };

int main(void)
{
    static char back[2][BYTES];
    limit_locked_memory(8 << 20);
    start();
    struct window w = open_window(CREATE, BYTES, MPI_COMM_WORLD);
    char *data = alloc_mem(BYTES);
    memset(data, 7, BYTES);
    if (rank == 0)
        limit_locked_memory(pinned_bytes());
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < 2 && rank == 0; round++) {
        memset(data, 7 + round, BYTES);
        for (int target = 1; target < 3; target++)
            MPI_Put(data, BYTES, MPI_BYTE, target, 0, BYTES, MPI_BYTE, w.win);
        MPI_Win_flush_all(w.win);
        for (int target = 1; target < 3; target++)
            MPI_Get(back[target - 1], BYTES, MPI_BYTE, target, 0, BYTES, MPI_BYTE, w.win);
        MPI_Win_flush_all(w.win);
        same("difference", round, memcmp(back[0], data, BYTES) || memcmp(back[1], data, BYTES), 0);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
    MPI_Free_mem(data);
    return finish();
}
