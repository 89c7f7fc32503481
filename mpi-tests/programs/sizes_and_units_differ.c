// Each rank has a size and a displacement unit of its own, and the target's are the ones that count.
// ranks: 3
#include "check.h"

static void run(int flavor)
{
    int unit = 1 << (2 * rank), next = (rank + 1) % size;
    MPI_Aint bytes = 5 * unit;
    char given[80], *base = given, value = 1 + rank;
    MPI_Win win;
    if (flavor == ALLOCATE)
        MPI_Win_allocate(bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    else
        MPI_Win_create(base, bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    memset(base, 0, bytes);
    MPI_Win_fence(0, win);
    expect_class("last unit", MPI_Put(&value, 1, MPI_CHAR, next, 4, 1, MPI_CHAR, win), MPI_SUCCESS);
    expect_class("one further", MPI_Put(&value, 1, MPI_CHAR, next, 5, 1, MPI_CHAR, win), MPI_ERR_RMA_RANGE);
    expect_class("overflow", MPI_Put(&value, 1, MPI_CHAR, next, 1L << 62, 1, MPI_CHAR, win), MPI_ERR_RMA_RANGE);
    MPI_Win_fence(0, win);
    for (int i = 0; i < bytes; i++)
        same("byte", i, base[i], i == 4 * unit ? 1 + (rank + size - 1) % size : 0);
    MPI_Win_free(&win);
}

int main(void)
{
    start();
    for_each_flavor(DYNAMIC, run);
    return finish();
}
