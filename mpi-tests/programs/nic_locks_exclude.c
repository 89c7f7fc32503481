// Locks that NICs work keep writers apart and readers from half-done writes, with no message
// unless MPI_Win_lock_all and exclusive locks take turns.
// Soft-RoCE has no device memory, which is not a reason to try again.
// ranks: 4
// needs: verbs
// with: osc_ferry_device_memory_retries=3
#include "check.h"

enum { ROUNDS = 15, MIXED_ROUNDS = 4 };

static void round_trip(struct window *w, int round, int is_mixed)
{
    long pair[2];
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
    MPI_Get(pair, 1, MPI_LONG, 0, w->at[0], 1, MPI_LONG, w->win);
    MPI_Win_flush(0, w->win);
    pair[0]++;
    for (int i = 0; i < 2; i++) {
        MPI_Put(pair, 1, MPI_LONG, 0, w->at[0] + i * sizeof *pair, 1, MPI_LONG, w->win);
        if (i == 0)
            MPI_Win_flush(0, w->win);
    }
    MPI_Win_unlock(0, w->win);
    is_mixed ? MPI_Win_lock_all(0, w->win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
    MPI_Get(pair, 2, MPI_LONG, 0, w->at[0], 2, MPI_LONG, w->win);
    is_mixed ? MPI_Win_unlock_all(w->win) : MPI_Win_unlock(0, w->win);
    same("the second half", round, pair[1], pair[0]);
}

static void run(int flavor)
{
    struct window w = open_window(flavor, 2 * sizeof(long), MPI_COMM_WORLD);
    same("the hint in effect", 0, strcmp(hint_of(w.win, window_hints), "true"), 0);
    for (int round = 0; round < ROUNDS; round++) {
        if (round == 2) { /* every key has been fetched */
            MPI_Barrier(MPI_COMM_WORLD);
            reset_work_counts();
        }
        round_trip(&w, round, 0);
    }
    CHECK(verbs.sends == 0 && verbs.atomics >= 4 * (ROUNDS - 2), "%ld sends, %ld atomics", verbs.sends, verbs.atomics);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int round = 0; round < MIXED_ROUNDS; round++)
        round_trip(&w, round, 1);
    begin_local(w.win);
    same("count", 0, *(long *)w.base, rank == 0 ? (ROUNDS + MIXED_ROUNDS) * size : 0);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
    same("bytes that peers can reach", 0, verbs.remote_bytes, 0);
}

int main(void)
{
    start();
    window_hints = "ferry_nic_locks";
    for_each_flavor(FLAVORS, run);
    return finish();
}
