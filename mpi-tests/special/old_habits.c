// Mistakes that other components let pass, each made twice or more. With an argument, the
// windows return errors.
#include "check.h"

static struct window w;
static int peer;
static MPI_Errhandler handler;

static void put(long value) { MPI_Put(&value, 1, MPI_LONG, peer, w.at[peer], 1, MPI_LONG, w.win); }

/* Nothing here completes an operation. */
static void expect(const char *what, long value)
{
    MPI_Barrier(MPI_COMM_WORLD);
    same(what, 0, *(volatile long *)w.base, value);
    same(what, 1, ((volatile long *)w.base)[1], 0);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void types(void)
{
    long values[2] = {1, 2}, three = 3, four = 4, old;
    MPI_Datatype one_long;
    MPI_Type_contiguous(1, MPI_LONG, &one_long);
    MPI_Type_commit(&one_long);
    MPI_Win_fence(0, w.win);
    MPI_Put(&three, 1, MPI_LONG, peer, w.at[peer], 1, MPI_DOUBLE, w.win);
    MPI_Win_fence(0, w.win);
    expect("long as double", 3);
    MPI_Accumulate(&four, 1, MPI_LONG, peer, w.at[peer], 1, MPI_DOUBLE, MPI_REPLACE, w.win);
    MPI_Win_fence(0, w.win);
    expect("replaced as double", 4);
    MPI_Put(values, 2, MPI_LONG, peer, w.at[peer], 1, MPI_LONG, w.win);
    MPI_Win_fence(0, w.win);
    expect("long source", 1);
    MPI_Fetch_and_op(&values[1], &old, one_long, peer, w.at[peer], MPI_SUM, w.win);
    MPI_Compare_and_swap(&four, &three, &old, one_long, peer, w.at[peer], w.win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    expect("derived type", 4);
    MPI_Type_free(&one_long);
}

static void epochs(void)
{
    int flag = 0;
    put(5);
    expect("no epoch", 5);
    MPI_Win_fence(0, w.win), put(6), MPI_Win_flush(peer, w.win), MPI_Win_flush_all(w.win);
    expect("flush in a fence", 6);
    put(7), MPI_Win_unlock(peer, w.win);
    expect("unlock without lock", 7);
    MPI_Win_unlock_all(w.win), MPI_Win_complete(w.win), MPI_Win_wait(w.win), MPI_Win_test(w.win, &flag);
    same("flag", 0, flag, 1);
    put(8), MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, w.win);
    expect("lock in a fence", 8);
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, w.win), put(9), MPI_Win_fence(0, w.win);
    expect("fence in a lock", 9);
    MPI_Win_unlock(peer, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, w.win), MPI_Win_lock_all(0, w.win);
    MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, w.win), put(10), MPI_Win_unlock(peer, w.win);
    expect("lock in lock_all", 10);
    MPI_Win_unlock_all(w.win);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, w.win), put(11), MPI_Win_unlock(peer, w.win);
    expect("exclusive lock in an unchecked lock_all", 11);
    MPI_Win_unlock_all(w.win);
}

static void still_errors(void)
{
    long value = 1;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, w.win);
    int code = MPI_Put(&value, 1, MPI_LONG, peer, w.at[peer] + 9, 1, MPI_LONG, w.win);
    expect_class("out of range", code ? code : MPI_Win_flush(peer, w.win), MPI_ERR_RMA_RANGE);
    expect_class("would wait for itself", MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, w.win), MPI_ERR_RMA_SYNC);
    MPI_Win_unlock_all(w.win);
    expect("after errors", 11);
    MPI_Win_set_errhandler(w.win, handler);
}

static void free_in_epochs(void)
{
    for (int round = 0; round < 200; round++) {
        int epoch = round % 4;
        w = open_window(CREATE, 2 * sizeof(long), MPI_COMM_WORLD);
        if (epoch == 0)
            MPI_Win_lock_all(0, w.win);
        else if (epoch == 1) /* The second rank gets it only once the first lets go. */
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win), MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
        else
            MPI_Win_post(only_rank(peer), 0, w.win), MPI_Win_start(only_rank(peer), 0, w.win);
        put(12);
        if (epoch == 3)
            MPI_Win_complete(w.win);
        MPI_Win_free(&w.win);
        expect("free", 12);
    }
}

static void run(int flavor)
{
    w = open_window(flavor, 2 * sizeof(long), MPI_COMM_WORLD);
    MPI_Win_set_errhandler(w.win, handler);
    types();
    epochs();
    still_errors();
    if (flavor == DYNAMIC)
        MPI_Win_detach(w.win, &peer), MPI_Win_detach(w.win, &peer);
    close_window(&w, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    start();
    handler = argv[argc - 1] == argv[0] ? MPI_ERRORS_ARE_FATAL : MPI_ERRORS_RETURN;
    peer = 1 - rank;
    for_each_flavor(FLAVORS, run);
    free_in_epochs();
    return finish();
}
