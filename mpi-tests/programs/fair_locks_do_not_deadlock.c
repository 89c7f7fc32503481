// Programs that finish under plain unfair locks, and hang under a strictly fair one or under an
// MPI_Win_lock_all that takes its locks one by one. Each describes itself below.
// beyond the standard
// ranks: 4
// also: -- ferry_nic_locks
#include "check.h"

static void tell(int other) { MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD); }
static void hear(int other) { MPI_Recv(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

static void add_one(struct window *w, int target)
{
    static const int one = 1;
    MPI_Accumulate(&one, 1, MPI_INT, target, w->at[target], 1, MPI_INT, MPI_SUM, w->win);
    MPI_Win_flush(target, w->win);
}

/* A holder waits for a thousand short epochs of another reader, while a writer has queued. */
static void readers_pass_a_blocked_writer(struct window *w, int holds_all, int reads_all)
{
    int reads = runs_on_verbs() ? 10 : 1000;
    if (rank == 0) {
        holds_all ? MPI_Win_lock_all(0, w->win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
        tell(1), tell(2), hear(2);
        holds_all ? MPI_Win_unlock_all(w->win) : MPI_Win_unlock(0, w->win);
    } else if (rank == 1) {
        hear(0);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        add_one(w, 0);
        MPI_Win_unlock(0, w->win);
    } else if (rank == 2) {
        int first = -1, value;
        hear(0);
        nap_ms(50);
        for (int i = 0; i < reads; i++) {
            reads_all ? MPI_Win_lock_all(0, w->win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
            MPI_Get(&value, 1, MPI_INT, 0, w->at[0], 1, MPI_INT, w->win);
            reads_all ? MPI_Win_unlock_all(w->win) : MPI_Win_unlock(0, w->win);
            first = i ? first : value;
            same("what a reader sees beside the holder", i, value, first);
        }
        tell(0);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* A writer holds one target and asks for a second, while MPI_Win_lock_all wants them in the other order. */
static void writer_holds_one_and_asks_for_another(struct window *w, int writer, int first, int second)
{
    if (rank == writer) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, first, 0, w->win);
        tell(0);
        nap_ms(50);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, second, 0, w->win);
        add_one(w, second);
        MPI_Win_unlock(second, w->win);
        MPI_Win_unlock(first, w->win);
    } else if (rank == 0) {
        hear(writer);
        MPI_Win_lock_all(0, w->win);
        add_one(w, second);
        add_one(w, first);
        MPI_Win_unlock_all(w->win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* A writer that comes after MPI_Win_lock_all waits for it, even at a rank that it has not yet accessed. */
static void lock_all_holds_unvisited_ranks(struct window *w)
{
    if (rank == 0) {
        MPI_Win_lock_all(0, w->win);
        tell(1);
        nap_ms(50);
        add_one(w, 1);
        MPI_Win_unlock_all(w->win);
        tell(1);
    } else if (rank == 1) {
        hear(0);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w->win);
        hear(0);
        MPI_Win_unlock(1, w->win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    start();
    window_hints = argc > 1 ? argv[1] : NULL;
    struct window w = open_window(CREATE, sizeof(int), MPI_COMM_WORLD);
    lock_all_holds_unvisited_ranks(&w);
    for (int kinds = 0; kinds < 4; kinds++)
        readers_pass_a_blocked_writer(&w, kinds / 2, kinds % 2);
    writer_holds_one_and_asks_for_another(&w, 1, 2, 0);
    writer_holds_one_and_asks_for_another(&w, 2, 1, 3);
    writer_holds_one_and_asks_for_another(&w, 1, 1, 3);
    begin_local(w.win);
    same("count", 0, *(int *)w.base, ((int[]){6, 3, 1, 4})[rank]);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
