// Two programs that hang under a strictly fair lock. A reader waits for another to get in, while a
// writer has queued between them. And a writer holds one target and asks for a second, which a
// waiting MPI_Win_lock_all has taken on its way.
// beyond the standard
// ranks: 3
#include "check.h"

static void tell(int other) { MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD); }
static void hear(int other) { MPI_Recv(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE); }

static void add_one(struct window *w, int target)
{
    static const int one = 1;
    MPI_Accumulate(&one, 1, MPI_INT, target, w->at[target], 1, MPI_INT, MPI_SUM, w->win);
    MPI_Win_flush(target, w->win);
}

static void reader_waits_for_reader(struct window *w)
{
    if (rank != 0)
        hear(0);
    nap_ms(rank == 2 ? 100 : 0);
    MPI_Win_lock(rank == 1 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, 0, 0, w->win);
    add_one(w, 0);
    if (rank == 0)
        tell(1), tell(2), hear(2);
    if (rank == 2)
        tell(0);
    MPI_Win_unlock(0, w->win);
}

static void writer_waits_for_lock_all(struct window *w)
{
    if (rank == 0) {
        hear(1);
        MPI_Win_lock_all(0, w->win);
        add_one(w, 0);
        add_one(w, 2);
        MPI_Win_unlock_all(w->win);
    } else if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 2, 0, w->win);
        tell(0);
        nap_ms(50);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        add_one(w, 0);
        MPI_Win_unlock(0, w->win);
        MPI_Win_unlock(2, w->win);
    }
}

int main(void)
{
    start();
    struct window w = open_window(CREATE, sizeof(int), MPI_COMM_WORLD);
    reader_waits_for_reader(&w);
    MPI_Barrier(MPI_COMM_WORLD);
    /* Over the network a lock is taken at its first use, when it is too late to let go of others. */
    int is_mapped = strcmp(hint_of(w.win, "ferry_transports"), "shm") == 0;
    if (is_mapped)
        writer_waits_for_lock_all(&w);
    begin_local(w.win);
    same("count", 0, *(int *)w.base, rank == 0 ? 3 + 2 * is_mapped : rank == 2 && is_mapped);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
