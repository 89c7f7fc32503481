// Memory may be attached more than once, and regions may overlap. A byte is open until the last region
// that holds it is detached, also while another rank is writing to it, and no longer.
// beyond the standard
// ranks: 2
#include "check.h"

enum { N = 100, PUTS = 50 };
static long cells[N];
static MPI_Aint at;
static MPI_Win win;

static int put(int cell, long value)
{
    int code = MPI_Put(&value, 1, MPI_LONG, 1, at + cell * sizeof *cells, 1, MPI_LONG, win);
    return code ? code : MPI_Win_flush(1, win);
}

static void expect_open(int first, int end)
{
    static long value;
    value++;
    MPI_Barrier(MPI_COMM_WORLD);
    for (int cell = 0; cell < N && rank == 0; cell += 5)
        expect_class("put", put(cell, value), first <= cell && cell < end ? MPI_SUCCESS : MPI_ERR_RMA_RANGE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(win);
    for (int cell = 0; cell < N && rank == 1; cell += 5)
        same("was written", cell, cells[cell] == value, first <= cell && cell < end);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void attach(int first, int end) { expect_class("attach", MPI_Win_attach(win, cells + first, (end - first) * sizeof *cells), MPI_SUCCESS); }
static void detach(int first) { expect_class("detach", MPI_Win_detach(win, cells + first), MPI_SUCCESS); }

int main(void)
{
    start();
    MPI_Get_address(cells, &at);
    MPI_Bcast(&at, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, win);
    attach(10, 60), attach(10, 60);
    expect_open(10, 60);
    attach(10, 20), attach(40, 90), attach(50, 55);
    expect_open(10, 90);
    detach(10), detach(10);
    expect_open(10, 90);
    for (int i = 0; i < PUTS && rank == 0; i++)
        expect_class("put during a detach", put(45, 0), MPI_SUCCESS);
    detach(10);
    expect_open(40, 90);
    detach(40);
    expect_open(50, 55);
    detach(50);
    expect_open(0, 0);
    same("bytes that peers can reach", 0, verbs.remote_bytes, 0);
    expect_class("one detach too many", MPI_Win_detach(win, cells + 10), MPI_ERR_BASE);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return finish();
}
