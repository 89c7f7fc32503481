// The program's own loads and stores, which only ThreadSanitizer sees. It reports each word once, so each
// race has its own.
#include "cases.h"
#include <omp.h>
#include <unistd.h>

static _Thread_local volatile int seen;

// a load conflicts with an operation
static void owner_reads_before_the_flush(int racy)
{
    MPI_Win_lock_all(0, w.win);
    if (rank == 0)
        PUT(&one, 20); // !
    if (!racy)
        FLUSH();
    BARRIER();
    seen = own[20]; // !
    MPI_Win_unlock_all(w.win);
}

// a load conflicts with an operation
static void owner_reads_long_before(int racy)
{
    MPI_Win_lock_all(0, w.win);
    seen = own[22]; // !
    if (!racy)
        BARRIER();
    if (rank == 0)
        usleep(20000), PUT(&one, 22); // !
    MPI_Win_unlock_all(w.win);
}

// a load conflicts with an operation
static void owner_reads_in_a_fence(int racy)
{
    FENCE(0);
    if (rank == 0)
        ADD(&one, MPI_INT, AT(24)); // !
    if (!racy)
        FENCE(0);
    seen = own[24]; // !
    FENCE(0);
}

// a store conflicts with an operation
static void owner_stores_the_same_value(int racy)
{
    int got;
    if (rank == TARGET && !racy)
        own[26] = 0;
    if (rank == TARGET) {
        MPI_Win_post(origins, 0, w.win);
        own[racy ? 26 : 27] = 0; // !
        MPI_Win_wait(w.win);
    } else {
        MPI_Win_start(target, 0, w.win);
        GET(&got, 26); // !
        MPI_Win_complete(w.win);
    }
}

// a load conflicts with an operation
static void owner_reads_without_its_lock(int racy)
{
    MPI_Win_lock(racy ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, TARGET, 0, w.win);
    if (rank == 0)
        PUT(&one, 28); // !
    seen = own[28]; // !
    MPI_Win_unlock(TARGET, w.win);
}

/* Rank 0 writes eight words, and then the flag that follows them. */
static void write_with_flag(int word)
{
    static const int words[8];
    MPI_Put(words, 8, MPI_INT, TARGET, AT(word), 8, MPI_INT, w.win), FLUSH();
    MPI_Accumulate(&one, 1, MPI_INT, TARGET, AT(word + 8), 1, MPI_INT, MPI_REPLACE, w.win), FLUSH();
}

// a load conflicts with an operation
static void owner_reads_before_fetching_the_flag(int racy)
{
    int flag = 0;
    MPI_Win_lock_all(0, w.win);
    if (rank == 0)
        write_with_flag(30); // !
    usleep(20000);
    if (racy)
        seen = own[30]; // !
    while (rank == TARGET && !flag)
        MPI_Fetch_and_op(NULL, &flag, MPI_INT, TARGET, AT(38), MPI_NO_OP, w.win), FLUSH();
    seen = own[30];
    MPI_Win_unlock_all(w.win);
}

// a load conflicts with an operation
static void owner_does_not_spin_on_the_flag(int racy)
{
    const int word = racy ? 40 : 50;
    MPI_Win_lock_all(0, w.win);
    if (rank == 0 && racy)
        write_with_flag(word); // !
    else if (rank == 0)
        write_with_flag(word);
    usleep(20000);
    while (rank == TARGET && !racy && !own[word + 8])
        usleep(100);
    seen = own[word]; // !
    MPI_Win_unlock_all(w.win);
}

/* By the time of its next call, the sanitizer may have forgotten that the owner has loaded the flag. */
static void owner_computes_after_the_flag(int racy)
{
    static volatile int other[1000];
    if (racy)
        return;
    MPI_Win_lock_all(0, w.win);
    if (rank == 0)
        write_with_flag(0);
    while (rank == TARGET && !own[8])
        usleep(100);
    for (int i = 0; i < 300000; i++)
        other[i % 1000] = i, __atomic_store_n(other, 0, __ATOMIC_RELEASE);
    seen = own[0];
    MPI_Win_unlock_all(w.win);
}

// a result buffer is read before completion
static void result_is_loaded(int racy)
{
    static _Alignas(8) int results[2];
    MPI_Request requests[2];
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < 2; i++)
        MPI_Rget(results + i, 1, MPI_INT, TARGET, AT(0), 1, MPI_INT, w.win, requests + i); // !
    MPI_Wait(requests + 1, MPI_STATUS_IGNORE);
    seen = results[!racy]; // !
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Win_unlock_all(w.win);
}

// an origin buffer is changed before completion
static void origin_is_stored_into(int racy)
{
    static _Alignas(8) int value;
    FENCE(0);
    ADD(&value, MPI_INT, AT(0)); // !
    if (!racy)
        FENCE(0);
    *(volatile int *)&value = 0; // !
    FENCE(0);
}

// an operation's buffer is another's target
static void buffer_is_in_the_window(int racy)
{
    FENCE(0);
    if (rank == 0)
        PUT(&one, racy ? 60 : 61); // !
    if (rank == TARGET)
        MPI_Put((int *)own + 60, 1, MPI_INT, 2, w.at[2], 1, MPI_INT, w.win); // !
    FENCE(0);
}

// a result buffer is read before completion
static void another_thread_reads_the_result(int racy)
{
    static _Alignas(8) int result;
#pragma omp parallel num_threads(2)
    {
#pragma omp master
        {
            MPI_Win_lock(MPI_LOCK_SHARED, TARGET, 0, w.win);
            GET(&result, 0); // !
            MPI_Win_unlock(TARGET, w.win);
        }
        if (!racy) {
#pragma omp barrier
        }
        seen = result; // !
    }
}

// a load conflicts with an operation
static void task_is_not_awaited(int racy)
{
    MPI_Win_lock_all(0, w.win);
    if (rank == 0)
        PUT(&one, 62), FLUSH(); // !
#pragma omp parallel num_threads(2)
#pragma omp master
    {
        /* The other thread takes the task meanwhile. */
        int has_begun = 0;
#pragma omp task shared(has_begun)
        __atomic_store_n(&has_begun, 1, __ATOMIC_RELAXED), BARRIER();
        while (!__atomic_load_n(&has_begun, __ATOMIC_RELAXED))
            usleep(100);
        if (racy)
            seen = own[62]; // !
#pragma omp taskwait
        seen = own[62];
    }
    MPI_Win_unlock_all(w.win);
}

const struct race loads[] = {
    CASE(owner_reads_before_the_flush),    CASE(owner_reads_long_before),
    CASE(owner_reads_in_a_fence),          CASE(owner_stores_the_same_value),
    CASE(owner_reads_without_its_lock),    CASE(owner_reads_before_fetching_the_flag),
    CASE(owner_does_not_spin_on_the_flag), CASE(result_is_loaded),
    CASE(origin_is_stored_into),           CASE(buffer_is_in_the_window),
    CASE(another_thread_reads_the_result), CASE(task_is_not_awaited),
    CASE(owner_computes_after_the_flag),   {0},
};
