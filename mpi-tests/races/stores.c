// The owner's own accesses to its window.
#include "cases.h"
#include <unistd.h>

// a store conflicts with an operation
static void store_in_a_fence(int racy)
{
    FENCE(0); // !
    if (rank == TARGET)
        own[racy ? 4 : 5] = 9;
    BARRIER();
    if (rank == 0)
        PUT(&one, 4); // !
    FENCE(0);
}

// a store conflicts with an operation
static void store_after_the_origin_has_completed(int racy)
{
    if (rank == TARGET) {
        MPI_Win_post(origins, 0, w.win); // !
    } else {
        MPI_Win_start(target, 0, w.win);
        ADD(&one, MPI_INT, AT(0)); // !
        MPI_Win_complete(w.win);
    }
    BARRIER();
    if (rank == TARGET && racy)
        own[0] = 9;
    if (rank == TARGET)
        MPI_Win_wait(w.win), own[0] = 10;
}

// a store conflicts with an operation
static void store_during_a_get(int racy)
{
    int got;
    MPI_Win_lock_all(0, w.win);
    if (rank == 0)
        GET(&got, 2); // !
    if (!racy)
        MPI_Win_flush_local_all(w.win);
    BARRIER();
    if (rank == TARGET)
        own[2] = 9;
    BARRIER();
    MPI_Win_unlock_all(w.win);
}

/* Between hosts, only the first operations of a line wait for their target. */
// a store conflicts with an operation
static void store_during_a_late_turn(int racy)
{
    MPI_Win_lock_all(0, w.win);
    for (int turn = 0; turn < 150 && rank == 0; turn++) {
        FLUSH();
        PUT(&one, 2); // !
    }
    /* Outside MPI, the origin sends nothing that it has queued. */
    if (rank == 0)
        MPI_Send(NULL, 0, MPI_INT, TARGET, 0, MPI_COMM_WORLD), usleep(20000);
    if (rank == TARGET)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE), own[3 - racy] = 9;
    BARRIER();
    MPI_Win_unlock_all(w.win);
}

// a store conflicts with an operation
static void store_during_a_strided_put(int racy)
{
    const int values[] = {1, 2, 3};
    MPI_Datatype column;
    MPI_Type_vector(3, 1, 4, MPI_INT, &column);
    MPI_Type_commit(&column);
    MPI_Win_lock_all(0, w.win);
    if (rank == 0)
        MPI_Put(values, 3, MPI_INT, TARGET, AT(1), 1, column, w.win); // !
    BARRIER();
    if (rank == TARGET)
        own[racy ? 9 : 8] = 9;
    BARRIER();
    MPI_Win_unlock_all(w.win);
    MPI_Type_free(&column);
}

/* Other origins change the bytes while an accumulate is in flight, and that is no store. */
static void accumulates_overtake_each_other(int racy)
{
    int old;
    MPI_Win_lock_all(0, w.win);
    for (int turn = 0; turn < 20 && !racy; turn++) {
        MPI_Fetch_and_op(&one, &old, MPI_INT, TARGET, AT(0), MPI_SUM, w.win);
        if (turn % 2)
            BARRIER();
        MPI_Win_flush(TARGET, w.win);
    }
    MPI_Win_unlock_all(w.win);
}

/* The same, where the origin has since completed an earlier fetch of those bytes. */
static void accumulate_follows_a_fetch(int racy)
{
    int old[2];
    MPI_Request requests[2];
    if (racy)
        return;
    MPI_Win_lock_all(0, w.win);
    if (rank == 0) {
        for (int i = 0; i < 2; i++)
            MPI_Rget_accumulate(&one, 1, MPI_INT, old + i, 1, MPI_INT, TARGET, AT(0), 1, MPI_INT, MPI_SUM, w.win, requests + i);
        MPI_Wait(requests + 1, MPI_STATUS_IGNORE);
        ADD(&one, MPI_INT, AT(0));
        MPI_Wait(requests, MPI_STATUS_IGNORE);
    }
    BARRIER();
    if (rank == 2)
        ADD(&one, MPI_INT, AT(0));
    BARRIER();
    if (rank == 0)
        MPI_Win_flush(TARGET, w.win);
    BARRIER();
    MPI_Win_unlock_all(w.win);
}

/* The owner polls a flag and clears it, at once. The writer's flush may not have returned by then. */
static void flag_is_polled(int racy)
{
    MPI_Win_lock_all(0, w.win);
    for (int turn = 0; turn < 20 && rank < 2 && !racy; turn++) {
        if (turn % 2 == rank) {
            MPI_Put(&one, 1, MPI_INT, 1 - rank, w.at[1 - rank], 1, MPI_INT, w.win);
            MPI_Win_flush(1 - rank, w.win);
        } else {
            while (!own[0])
                MPI_Win_sync(w.win);
            own[0] = 0;
            MPI_Win_sync(w.win);
        }
    }
    MPI_Win_unlock_all(w.win);
}

/* A write without a flush comes late, on one host too. But it does come, if its origin waits in MPI. */
static void flag_is_not_flushed(int racy)
{
    if (!racy)
        return;
    MPI_Win_lock_all(0, w.win);
    if (rank == 0)
        PUT(&one, 0), MPI_Win_flush_local(TARGET, w.win);
    double since = MPI_Wtime(), waited;
    BARRIER();
    int is_early = own[0];
    waited = MPI_Wtime() - since;
    MPI_Allreduce(MPI_IN_PLACE, &waited, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    CHECK(!is_early || waited > 0.5, "the put was not held back");
    while (rank == TARGET && !own[0])
        MPI_Win_sync(w.win);
    BARRIER();
    MPI_Win_unlock_all(w.win);
}

/* A write through another window on the same memory is no store. */
static void windows_share_memory(int racy)
{
    MPI_Win second;
    int got;
    if (racy)
        return;
    MPI_Win_create(w.base, sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &second);
    FENCE(0);
    MPI_Win_fence(0, second);
    if (rank == 0)
        MPI_Put(&one, 1, MPI_INT, TARGET, 0, 1, MPI_INT, second);
    MPI_Win_fence(0, second);
    GET(&got, 0);
    FENCE(0);
    same("word", 0, got, 1);
    MPI_Win_free(&second);
}

const struct race stores[] = {
    CASE(store_in_a_fence), CASE(store_after_the_origin_has_completed),
    CASE(store_during_a_get), CASE(accumulates_overtake_each_other),
    CASE(flag_is_polled), CASE(flag_is_not_flushed),
    CASE(windows_share_memory), CASE(accumulate_follows_a_fetch),
    CASE(store_during_a_strided_put), CASE(store_during_a_late_turn), {0},
};
