// False assertions.
#include "cases.h"

// MPI_MODE_NOPUT is false
static void no_put(int racy)
{
    int got;
    FENCE(rank == TARGET ? MPI_MODE_NOPUT : 0); // !
    if (rank == 0 && racy)
        PUT(&one, 0); // !
    else if (rank == 0)
        MPI_Fetch_and_op(NULL, &got, MPI_INT, TARGET, AT(0), MPI_NO_OP, w.win);
    FENCE(0);
}

// MPI_MODE_NOSTORE is false
static void no_store(int racy)
{
    FENCE(0); // !
    if (rank == 0)
        PUT(&one, 0);
    if (rank == TARGET && racy)
        own[9] = 9;
    FENCE(MPI_MODE_NOSTORE); // !
}

// MPI_MODE_NOPRECEDE is false
static void no_precede(int racy)
{
    FENCE(MPI_MODE_NOPRECEDE);
    if (rank == 0)
        PUT(&one, 0); // !
    FENCE(racy ? MPI_MODE_NOPRECEDE : 0); // !
}

// MPI_MODE_NOSUCCEED is false
static void no_succeed(int racy)
{
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    FENCE(MPI_MODE_NOSUCCEED); // !
    if (!racy)
        FENCE(0);
    if (rank == 0)
        expect_class("a put", PUT(&one, 0), racy ? MPI_ERR_RMA_SYNC : MPI_SUCCESS); // !
    FENCE(0);
}

// only some ranks give an assertion to a fence
static void fences_disagree(int racy)
{
    FENCE(racy && rank == 2 ? 0 : MPI_MODE_NOPRECEDE); // !
}

// MPI_MODE_NOCHECK is false: conflicting locks
static void no_check_against_a_lock(int racy)
{
    if (rank == 2)
        MPI_Win_lock_all(0, w.win); // !
    BARRIER();
    if (rank == 0) {
        MPI_Win_lock(racy ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, TARGET, MPI_MODE_NOCHECK, w.win); // !
        MPI_Win_unlock(TARGET, w.win);
    }
    BARRIER();
    if (rank == 2)
        MPI_Win_unlock_all(w.win);
    BARRIER();
    if (rank == TARGET)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, MPI_MODE_NOCHECK, w.win), MPI_Win_unlock(TARGET, w.win);
}

// MPI_MODE_NOCHECK is false: conflicting locks
static void lock_against_no_check(int racy)
{
    if (rank == TARGET)
        MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win); // !
    BARRIER();
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w.win); // !
        /* A lone accumulate needs no exclusion. */
        racy ? PUT(&one, 0) : ADD(&one, MPI_INT, AT(0));
        MPI_Win_unlock(TARGET, w.win);
    }
    BARRIER();
    if (rank == TARGET)
        MPI_Win_unlock_all(w.win);
}

// MPI_MODE_NOCHECK is false: the start is called before the post
static void no_check_before_the_post(int racy)
{
    if (rank == TARGET && racy)
        nap_ms(200);
    if (rank == TARGET)
        MPI_Win_post(origins, MPI_MODE_NOCHECK, w.win); // !
    if (!racy)
        BARRIER();
    if (rank == TARGET) {
        MPI_Win_wait(w.win);
    } else {
        MPI_Win_start(target, MPI_MODE_NOCHECK, w.win); // !
        MPI_Win_complete(w.win);
    }
}

// MPI_MODE_NOCHECK is given to only one of a post and its start
static void no_check_on_one_side(int racy)
{
    if (rank == TARGET)
        MPI_Win_post(origins, racy ? 0 : MPI_MODE_NOCHECK, w.win); // !
    BARRIER();
    if (rank == TARGET) {
        MPI_Win_wait(w.win);
    } else {
        MPI_Win_start(target, MPI_MODE_NOCHECK, w.win); // !
        MPI_Win_complete(w.win);
    }
}

const struct race assertions[] = {
    CASE(no_put), CASE(no_store), CASE(no_precede), CASE(no_succeed), CASE(fences_disagree),
    CASE(no_check_against_a_lock), CASE(lock_against_no_check), CASE(no_check_before_the_post),
    CASE(no_check_on_one_side), {0},
};
