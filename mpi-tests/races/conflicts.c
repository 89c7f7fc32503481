// Operations that conflict at their target.
#include "cases.h"

// conflicting operations
static void two_puts_in_a_fence(int racy)
{
    FENCE(0);
    if (rank == 0)
        PUT(&one, 3); // !
    if (!racy)
        FENCE(0);
    if (rank == 2)
        PUT(&one, 3); // !
    FENCE(0);
}

// conflicting operations
static void every_rank_at_every_target(int racy)
{
    FENCE(0);
    for (int to = 0; to < size; to++)
        MPI_Put(&one, 1, MPI_INT, to, w.at[to] + (racy ? 0 : 4 * rank), 1, MPI_INT, w.win); // !
    FENCE(0);
}

// conflicting operations
static void get_and_accumulate_in_an_exposure(int racy)
{
    int got;
    if (rank == TARGET) {
        MPI_Win_post(origins, 0, w.win);
        MPI_Win_wait(w.win);
        return;
    }
    /* They are never in flight together. */
    if (rank == 2)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Win_start(target, 0, w.win);
    if (rank == 0)
        ADD(&one, MPI_INT, AT(0)); // !
    else if (racy)
        GET(&got, 0); // !
    else
        MPI_Fetch_and_op(NULL, &got, MPI_INT, TARGET, AT(0), MPI_NO_OP, w.win);
    MPI_Win_complete(w.win);
    if (rank == 0)
        MPI_Send(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD);
}

// conflicting operations
static void flush_is_missing(int racy)
{
    int got = -1;
    MPI_Win_lock_all(0, w.win);
    if (rank == 0)
        PUT(&one, 0); // !
    if (!racy)
        MPI_Win_flush(TARGET, w.win);
    BARRIER();
    if (rank == 2) {
        GET(&got, 0); // !
        MPI_Win_flush(TARGET, w.win);
        CHECK(racy || got == 1, "got %d", got);
    }
    BARRIER();
    MPI_Win_unlock_all(w.win);
}

// conflicting operations
static void flush_is_local(int racy)
{
    int value = 7, got;
    if (rank != 0)
        return;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w.win);
    PUT(&value, 0); // !
    racy ? MPI_Win_flush_local(TARGET, w.win) : MPI_Win_flush(TARGET, w.win);
    value = 8;
    GET(&got, 0); // !
    MPI_Win_flush_local(TARGET, w.win);
    MPI_Win_unlock(TARGET, w.win);
    CHECK(racy || got == 7, "got %d", got);
}

// conflicting operations
static void request_completes_no_write(int racy)
{
    MPI_Request request;
    int got;
    if (rank != TARGET)
        return;
    MPI_Win_lock_all(0, w.win);
    MPI_Raccumulate(&one, 1, MPI_INT, TARGET, AT(0), 1, MPI_INT, MPI_SUM, w.win, &request); // !
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    /* Accumulates are ordered, so a fetch proves that the earlier one is in place. */
    if (!racy)
        MPI_Fetch_and_op(NULL, &got, MPI_INT, TARGET, AT(0), MPI_NO_OP, w.win), MPI_Win_flush_local_all(w.win);
    GET(&got, 0); // !
    MPI_Win_unlock_all(w.win);
    CHECK(racy || got == 1, "got %d", got);
}

// conflicting operations
static void columns_meet(int racy)
{
    const int column[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    MPI_Datatype type;
    MPI_Type_vector(8, 1, rank == 2 && racy ? 7 : 8, MPI_INT, &type);
    MPI_Type_commit(&type);
    FENCE(0);
    MPI_Put(column, 8, MPI_INT, TARGET, AT(rank), 1, type, w.win); // !
    MPI_Type_free(&type);
    FENCE(0);
    for (int word = 0; word < WORDS && rank == TARGET && !racy; word++)
        same("word", word, own[word], word % 8 < 3 ? column[word / 8] : 0);
}

// accumulates of different element types
static void element_types_differ(int racy)
{
    const float real = 1;
    int old;
    FENCE(0);
    if (rank == 0)
        MPI_Compare_and_swap(&one, &one, &old, MPI_INT, TARGET, AT(0), w.win); // !
    else if (rank == 2 && racy)
        ADD(&real, MPI_FLOAT, AT(0)); // !
    else if (rank == 2)
        ADD(&one, MPI_INT, AT(0));
    else if (!racy)
        MPI_Accumulate(&one, 1, MPI_INT, TARGET, AT(0), 1, MPI_INT, MPI_MAX, w.win);
    FENCE(0);
}

// accumulates of different element types
static void bytes_meet_numbers(int racy)
{
    MPI_Win_lock_all(0, w.win);
    if (rank == 0)
        MPI_Accumulate(&one, 4, MPI_BYTE, TARGET, AT(0), 4, MPI_BYTE, MPI_REPLACE, w.win); // !
    BARRIER();
    /* From one origin they are ordered. */
    if (rank == (racy ? 2 : 0))
        ADD(&one, MPI_INT, AT(0)); // !
    BARRIER();
    MPI_Win_unlock_all(w.win);
}

// accumulates with different element boundaries
static void element_boundaries_differ(int racy)
{
    const int two[2] = {1, 1};
    FENCE(0);
    if (rank == 0)
        MPI_Accumulate(two, 2, MPI_INT, TARGET, AT(0), 2, MPI_INT, MPI_SUM, w.win); // !
    if (rank == 2)
        ADD(&one, MPI_INT, AT(0) + (racy ? 2 : 4)); // !
    FENCE(0);
}

const struct race conflicts[] = {
    CASE(two_puts_in_a_fence), CASE(every_rank_at_every_target), CASE(get_and_accumulate_in_an_exposure),
    CASE(flush_is_missing),    CASE(flush_is_local),             CASE(request_completes_no_write),
    CASE(columns_meet),        CASE(element_types_differ),       CASE(element_boundaries_differ),
    CASE(bytes_meet_numbers),  {0},
};
