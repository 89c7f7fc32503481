// Touching, non-overlapping regions within one page are attached out of order; detaching some
// leaves their neighbours usable; the same address can then be attached with a larger size.
// ranks: 2
#include "check.h"

enum { N = 8, LEN = 4 };
static MPI_Win win;
static MPI_Aint at[2];

static void put_and_check(int *pool, int first, int count, int tag)
{
    int *data = malloc(count * sizeof(int));
    for (int i = 0; i < count; i++)
        data[i] = tag + first + i;
    MPI_Barrier(MPI_COMM_WORLD); /* the peer has attached */
    MPI_Win_fence(0, win);
    MPI_Put(data, count, MPI_INT, 1 - rank, MPI_Aint_add(at[1 - rank], first * sizeof(int)), count, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    for (int i = first; i < first + count; i++)
        same("element", i, pool[i], tag + i);
    free(data);
}

int main(void)
{
    int *pool = aligned_alloc(4096, 16384);
    MPI_Aint mine;
    start();
    memset(pool, 0, 16384);
    MPI_Get_address(pool, &mine);
    MPI_Allgather(&mine, 1, MPI_AINT, at, 1, MPI_AINT, MPI_COMM_WORLD);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    stage = "all attached";
    for (int k = 0; k < N; k++)
        MPI_Win_attach(win, pool + (k * 3 + 5) % N * LEN, LEN * sizeof(int));
    for (int r = 0; r < N; r++)
        put_and_check(pool, r * LEN, LEN, 1000);
    stage = "even ones detached";
    for (int r = 0; r < N; r += 2)
        MPI_Win_detach(win, pool + r * LEN);
    for (int r = 1; r < N; r += 2)
        put_and_check(pool, r * LEN, LEN, 2000);
    for (int r = 1; r < N; r += 2)
        MPI_Win_detach(win, pool + r * LEN);
    stage = "attached again, larger";
    MPI_Win_attach(win, pool, 16384);
    put_and_check(pool, 0, 16384 / sizeof(int), 3000);
    MPI_Win_detach(win, pool);
    MPI_Win_free(&win);
    free(pool);
    return finish();
}
