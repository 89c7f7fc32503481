// Mistakes that pass on stock Open MPI are carried out even for a program that handles errors, unless
// the checks are strict. The others reach its handler.
#include "check.h"

enum { EACH = 4, ADDS = 100000 };
static int peer, is_strict;

static void forgiven(const char *what, int code, int class) { expect_class(what, code, is_strict ? class : MPI_SUCCESS); }

static void types_and_free(void)
{
    struct window w = open_window(CREATE, 4 * sizeof(int), MPI_COMM_WORLD);
    int pair[2] = {3, 4}, zeros[2] = {0, 0}, old[2], *own = w.base;
    MPI_Datatype two;
    MPI_Type_contiguous(2, MPI_INT, &two), MPI_Type_commit(&two);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    expect_class("no epoch", MPI_Put(pair, 1, MPI_INT, peer, 0, 1, MPI_INT, w.win), MPI_ERR_RMA_SYNC);
    MPI_Win_lock_all(0, w.win);
    expect_class("another length", MPI_Put(pair, 1, MPI_INT, peer, 0, 1, MPI_DOUBLE, w.win), MPI_ERR_TYPE);
    forgiven("the same length", MPI_Put(pair, 2, MPI_INT, peer, 0, 1, MPI_DOUBLE, w.win), MPI_ERR_TYPE);
    forgiven("derived swap", MPI_Compare_and_swap(pair, zeros, old, two, peer, 8, w.win), MPI_ERR_TYPE);
    forgiven("derived fetch", MPI_Fetch_and_op(pair, old, two, peer, 8, MPI_SUM, w.win), MPI_ERR_TYPE);
    if (is_strict)
        MPI_Win_unlock_all(w.win);
    expect_class("free", MPI_Win_free(&w.win), MPI_SUCCESS);
    for (int i = 0; i < 4; i++)
        same("element", i, own[i], !is_strict * pair[i % 2] * (1 + i / 2));
    MPI_Type_free(&two);
}

static void unit_zero(void)
{
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Win_allocate_shared(8, 0, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    forgiven("unit zero", code, MPI_ERR_DISP);
    if (code == MPI_SUCCESS)
        MPI_Win_free(&win);
}

static void whole_shared_window(void)
{
    long *own, ones[2 * EACH], last = 0;
    MPI_Datatype before;
    MPI_Win win;
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){-8}, MPI_LONG, &before), MPI_Type_commit(&before);
    MPI_Win_allocate_shared(EACH * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2 * EACH; i++)
        ones[i] = 1;
    MPI_Win_fence(0, win);
    /* Through rank 0, and through the owner, which must not lose each other's sums. */
    for (int i = 0; i < ADDS; i++)
        if (rank == 0 || i == 0)
            forgiven("through rank 0", MPI_Accumulate(ones, 2 * EACH, MPI_LONG, 0, 0, 2 * EACH, MPI_LONG, MPI_SUM, win), MPI_ERR_RMA_RANGE);
        else
            MPI_Accumulate(ones, EACH, MPI_LONG, 1, 0, EACH, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(0, win);
    forgiven("backwards", MPI_Get(&last, 1, MPI_LONG, 1, 0, 1, before, win), MPI_ERR_RMA_RANGE);
    expect_class("before the whole", MPI_Get(&last, 1, MPI_LONG, 0, 0, 1, before, win), MPI_ERR_RMA_RANGE);
    expect_class("past the whole", MPI_Put(ones, 2, MPI_LONG, 0, 2 * EACH - 1, 2, MPI_LONG, win), MPI_ERR_RMA_RANGE);
    MPI_Win_fence(0, win);
    if (!is_strict)
        same("sum", 0, own[EACH - 1], rank ? 2 * ADDS : ADDS + 1), same("rank 0's last", 0, last, ADDS + 1);
    MPI_Win_free(&win);
    MPI_Type_free(&before);
}

int main(void)
{
    start();
    peer = 1 - rank, is_strict = getenv("OMPI_MCA_osc_ferry_checks") != NULL;
    types_and_free();
    unit_zero();
    whole_shared_window();
    return finish();
}
