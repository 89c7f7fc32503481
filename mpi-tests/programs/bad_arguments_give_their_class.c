// Mismatched types, invalid operations, wrong ranks, groups and flavors, and epochs that overlap
// each give their class and change nothing. A destination longer than its source is legal.
// ranks: 2
// with: osc_ferry_checks=strict
// also: osc_ferry_checks=normal mpi_param_check=0
#include "check.h"

static void add(void *in, void *out, int *count, MPI_Datatype *type) { (void)in, (void)out, (void)count, (void)type; }

static void types_and_ops(MPI_Win win, int peer, MPI_Aint at)
{
    int in[4] = {1, 2, 3, 4}, out[4], lengths[] = {1, 1};
    MPI_Aint offsets[] = {0, 4};
    MPI_Datatype two, mixed, parts[] = {MPI_INT, MPI_FLOAT}, uncommitted;
    MPI_Op custom;
    MPI_Op_create(add, 1, &custom);
    MPI_Type_contiguous(2, MPI_INT, &two);
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    MPI_Type_create_struct(2, lengths, offsets, parts, &mixed);
    MPI_Type_commit(&two);
    MPI_Type_commit(&mixed);

    expect_class("long put", MPI_Put(in, 3, MPI_INT, peer, at, 2, MPI_INT, win), MPI_ERR_TYPE);
    expect_class("long get", MPI_Get(out, 1, MPI_INT, peer, at, 1, two, win), MPI_ERR_TYPE);
    expect_class("int as float", MPI_Put(in, 1, MPI_INT, peer, at, 1, MPI_FLOAT, win), MPI_ERR_TYPE);
    expect_class("uncommitted", MPI_Put(in, 1, uncommitted, peer, at, 1, uncommitted, win), MPI_ERR_TYPE);
    expect_class("negative count", MPI_Put(in, -1, MPI_INT, peer, at, -1, MPI_INT, win), MPI_ERR_COUNT);
    expect_class("no such rank", MPI_Put(in, 1, MPI_INT, size, at, 1, MPI_INT, win), MPI_ERR_RANK);
    expect_class("replace int by float", MPI_Accumulate(in, 1, two, peer, at, 2, MPI_FLOAT, MPI_REPLACE, win), MPI_ERR_TYPE);
    CHECK(MPI_Accumulate(in, 1, mixed, peer, at, 1, mixed, MPI_SUM, win) != MPI_SUCCESS, "a struct was summed");
    expect_class("short result", MPI_Get_accumulate(in, 2, MPI_INT, out, 1, MPI_INT, peer, at, 2, MPI_INT, MPI_SUM, win), MPI_ERR_TYPE);
    expect_class("float result", MPI_Get_accumulate(in, 1, MPI_INT, out, 1, MPI_FLOAT, peer, at, 1, MPI_INT, MPI_SUM, win), MPI_ERR_TYPE);
    expect_class("null result", MPI_Get_accumulate(in, 1, MPI_INT, out, 1, MPI_DATATYPE_NULL, peer, at, 1, MPI_INT, MPI_SUM, win), MPI_ERR_TYPE);
    expect_class("derived fetch", MPI_Fetch_and_op(in, out, two, peer, at, MPI_SUM, win), MPI_ERR_TYPE);
    expect_class("derived swap", MPI_Compare_and_swap(in, in, out, two, peer, at, win), MPI_ERR_TYPE);
    expect_class("padded swap", MPI_Compare_and_swap(in, in, out, MPI_SHORT_INT, peer, at, win), MPI_ERR_TYPE);
    expect_class("bits of a float", MPI_Fetch_and_op(in, out, MPI_FLOAT, peer, at, MPI_BAND, win), MPI_ERR_OP);
    expect_class("maxloc of an int", MPI_Fetch_and_op(in, out, MPI_INT, peer, at, MPI_MAXLOC, win), MPI_ERR_OP);
    expect_class("user's op", MPI_Fetch_and_op(in, out, MPI_INT, peer, at, custom, win), MPI_ERR_OP);
    expect_class("null op", MPI_Fetch_and_op(in, out, MPI_INT, peer, at, MPI_OP_NULL, win), MPI_ERR_OP);
    expect_class("flush no such rank", MPI_Win_flush(size, win), MPI_ERR_RANK);
    expect_class("flush no one", MPI_Win_flush(MPI_PROC_NULL, win), MPI_SUCCESS);
    expect_class("short put", MPI_Put(in + 3, 1, MPI_INT, peer, at + 8, 2, MPI_INT, win), MPI_SUCCESS);

    MPI_Op_free(&custom);
    MPI_Type_free(&two);
    MPI_Type_free(&mixed);
    MPI_Type_free(&uncommitted);
}

static void epochs(MPI_Win win, int peer, MPI_Aint at)
{
    int value, flag;
    expect_class("flush all unlocked", MPI_Win_flush_all(win), MPI_ERR_RMA_SYNC);
    expect_class("unlock all unlocked", MPI_Win_unlock_all(win), MPI_ERR_RMA_SYNC);
    expect_class("test without post", MPI_Win_test(win, &flag), MPI_ERR_RMA_SYNC);
    expect_class("null group", MPI_Win_start(MPI_GROUP_NULL, 0, win), MPI_ERR_GROUP);

    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    expect_class("flush all", MPI_Win_flush_all(win), MPI_SUCCESS);
    expect_class("get from an unlocked rank", MPI_Get(&value, 1, MPI_INT, peer, at, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
    expect_class("second lock", MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win), MPI_ERR_RMA_SYNC);
    expect_class("lock all in lock", MPI_Win_lock_all(0, win), MPI_ERR_RMA_SYNC);
    expect_class("fence in lock", MPI_Win_fence(0, win), MPI_ERR_RMA_SYNC);
    expect_class("start in lock", MPI_Win_start(MPI_GROUP_EMPTY, 0, win), MPI_ERR_RMA_SYNC);
    expect_class("free in lock", MPI_Win_free(&win), MPI_ERR_RMA_SYNC);
    MPI_Win_unlock(rank, win);
    expect_class("flush all after unlock", MPI_Win_flush_local_all(win), MPI_ERR_RMA_SYNC);

    MPI_Win_post(MPI_GROUP_EMPTY, 0, win);
    expect_class("second post", MPI_Win_post(MPI_GROUP_EMPTY, 0, win), MPI_ERR_RMA_SYNC);
    expect_class("free in post", MPI_Win_free(&win), MPI_ERR_RMA_SYNC);
    MPI_Win_start(MPI_GROUP_EMPTY, 0, win);
    expect_class("get outside the group", MPI_Get(&value, 1, MPI_INT, peer, at, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
    MPI_Win_complete(win);
    MPI_Win_wait(win);

    MPI_Win_fence(0, win);
    expect_class("get in fence", MPI_Get(&value, 1, MPI_INT, peer, at, 1, MPI_INT, win), MPI_SUCCESS);
    expect_class("lock in fence", MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, win), MPI_ERR_RMA_SYNC);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    expect_class("get after the last fence", MPI_Get(&value, 1, MPI_INT, peer, at, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
}

static void run(int flavor)
{
    struct window w = open_window(flavor, 4 * sizeof(int), MPI_COMM_WORLD);
    int peer = 1 - rank, unit, dynamic = flavor == DYNAMIC;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, w.win);
    types_and_ops(w.win, peer, w.at[peer]);
    MPI_Win_flush_all(w.win);
    MPI_Win_unlock_all(w.win);
    epochs(w.win, peer, w.at[peer]);
    if (!dynamic)
        expect_class("attach", MPI_Win_attach(w.win, w.base, 4), MPI_ERR_RMA_FLAVOR);
    expect_class("detach a stranger", MPI_Win_detach(w.win, &unit), dynamic ? MPI_ERR_BASE : MPI_ERR_RMA_FLAVOR);
    begin_local(w.win);
    for (int i = 0; i < 4; i++)
        same("window", i, ((int *)w.base)[i], i == 2 ? 4 : 0);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);

    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    w = open_window(flavor, 8, MPI_COMM_SELF);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    expect_class("group beyond the window", MPI_Win_post(world, 0, w.win), MPI_ERR_GROUP);
    close_window(&w, MPI_COMM_SELF);
    MPI_Group_free(&world);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
