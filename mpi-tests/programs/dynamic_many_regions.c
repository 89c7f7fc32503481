// One thousand regions on separate pages can be attached to one dynamic window, written
// remotely and detached. (The standard lets an implementation run out of attachments.)
// beyond the standard
// ranks: 2
#include "check.h"

enum { N = 1000, STRIDE = 1024 }; /* longs: 8 KiB apart */

int main(void)
{
    static long value[N];
    long *pool = calloc((size_t)N * STRIDE, sizeof(long));
    MPI_Aint mine, at[2];
    MPI_Win win;
    int attached = 0, usable;
    start();
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    while (attached < N && MPI_Win_attach(win, pool + attached * STRIDE, sizeof(long)) == MPI_SUCCESS)
        attached++;
    MPI_Win_set_errhandler(win, MPI_ERRORS_ARE_FATAL);
    same("regions attached", 0, attached, N);
    MPI_Allreduce(&attached, &usable, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    MPI_Get_address(pool, &mine);
    MPI_Allgather(&mine, 1, MPI_AINT, at, 1, MPI_AINT, MPI_COMM_WORLD);
    MPI_Win_fence(0, win);
    for (int i = 0; i < usable; i++) {
        value[i] = i + 1;
        MPI_Put(&value[i], 1, MPI_LONG, 1 - rank, MPI_Aint_add(at[1 - rank], i * STRIDE * sizeof(long)), 1, MPI_LONG, win);
    }
    MPI_Win_fence(0, win);
    for (int i = 0; i < usable; i++)
        same("region", i, pool[i * STRIDE], i + 1);
    for (int i = 0; i < attached; i++)
        MPI_Win_detach(win, pool + i * STRIDE);
    MPI_Win_free(&win);
    free(pool);
    return finish();
}
