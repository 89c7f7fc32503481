// Buffers that are used before their operation is complete.
#include "cases.h"

// an origin buffer is changed before completion
static void origin_is_changed(int racy)
{
    int value = 5;
    if (rank != 0)
        return;
    MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w.win);
    PUT(&value, 0); // !
    if (!racy)
        MPI_Win_flush_local(TARGET, w.win);
    value = 6;
    MPI_Win_unlock(TARGET, w.win); // !
}

// an origin buffer is changed before completion
static void compare_buffer_is_changed(int racy)
{
    int expected = 0, old;
    FENCE(0);
    if (rank == 0 && racy) {
        MPI_Compare_and_swap(&one, &expected, &old, MPI_INT, TARGET, AT(0), w.win); // !
        expected = 1;
    } else if (rank == 0) {
        MPI_Compare_and_swap(&one, &expected, &expected, MPI_INT, TARGET, AT(0), w.win);
    }
    FENCE(0); // !
    CHECK(racy || (expected == 0 && own[0] == (rank == TARGET)), "the swap failed");
}

// a result buffer is written before completion
static void result_is_written(int racy)
{
    int pair[2] = {-1, -1};
    MPI_Request request;
    MPI_Win_lock_all(0, w.win);
    MPI_Rget(&pair[0], 1, MPI_INT, TARGET, AT(0), 1, MPI_INT, w.win, &request); // !
    pair[racy ? 0 : 1] = 0;
    MPI_Waitall(1, &request, MPI_STATUSES_IGNORE); // !
    same("pair", 0, pair[0], 0);
    MPI_Win_unlock_all(w.win);
}

// two operations share a buffer
static void result_is_sent_on(int racy)
{
    int value = 0;
    FENCE(0);
    if (rank == 0)
        GET(&value, 0); // !
    if (!racy)
        FENCE(0);
    if (rank == 0)
        PUT(&value, 1), PUT(&value, 2); // !
    FENCE(0);
}

/* Only AddressSanitizer and valgrind see a load. Without them it gives poison, on one host too. */
static void result_is_read(int racy)
{
    int value = -1, done = 0;
    MPI_Request request;
    if (rank != 0)
        return;
    MPI_Win_lock_all(0, w.win);
    MPI_Rget(&value, 1, MPI_INT, 0, w.at[0], 1, MPI_INT, w.win, &request); // read too early
    while (!racy && !done)
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    same("value", 0, *(volatile int *)&value, racy ? 0x7f7f7f7f : 0); // the early read
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(w.win);
}

const struct race buffers[] = {
    CASE(origin_is_changed), CASE(compare_buffer_is_changed), CASE(result_is_written),
    CASE(result_is_sent_on), CASE(result_is_read),            {0},
};
