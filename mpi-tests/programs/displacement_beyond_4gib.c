// Rank 0 exposes a little over 4 GiB (the program touches only a few pages; a library may
// touch them all) and rank 1 one word; offsets around 2^31 and 2^32 bytes reach the right
// words, and rank 1's word is not among them. So does a stride of 2^31 bytes.
// ranks: 2
// also: osc_ferry_alloc_mem=0
#include "check.h"

static void run(int flavor)
{
    const MPI_Aint word[] = {0, 1, (1L << 28) - 1, 1L << 28, (1L << 29) - 1, 1L << 29, (1L << 29) + 1};
    enum { N = sizeof word / sizeof *word };
    MPI_Aint bytes = rank == 0 ? (word[N - 1] + 1) * 8 : 8;
    int64_t *base, value[N], back[N], strided[3], mark = -5;
    MPI_Datatype far;
    MPI_Win win;
    if (flavor == ALLOCATE) {
        MPI_Win_allocate(bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    } else {
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &base);
        MPI_Win_create(base, bytes, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    }
    MPI_Win_fence(0, win);
    if (rank == 0)
        MPI_Put(&mark, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, win);
    for (int i = 0; rank == 1 && i < N; i++) {
        value[i] = 100 + i;
        MPI_Put(&value[i], 1, MPI_INT64_T, 0, word[i], 1, MPI_INT64_T, win);
    }
    MPI_Win_fence(0, win);
    for (int i = 0; rank == 1 && i < N; i++)
        MPI_Fetch_and_op(&value[i], &back[i], MPI_INT64_T, 0, word[i], MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Type_vector(3, 1, 1 << 28, MPI_INT64_T, &far);
    MPI_Type_commit(&far);
    if (rank == 1)
        MPI_Get(strided, 3, MPI_INT64_T, 0, 0, 1, far, win);
    MPI_Win_fence(0, win);
    MPI_Type_free(&far);
    for (int i = 0; rank == 1 && i < 3; i++)
        same("strided word", i, strided[i], 2 * value[(int[]){0, 3, 5}[i]]);
    for (int i = 0; i < N; i++) {
        if (rank == 0)
            same("word", word[i], base[word[i]], 2 * (100 + i));
        else
            same("fetched word", word[i], back[i], 100 + i);
    }
    if (rank == 1)
        same("small window", 0, base[0], mark);
    MPI_Win_free(&win);
    if (flavor == CREATE)
        MPI_Free_mem(base);
}

int main(void)
{
    start();
    for_each_flavor(DYNAMIC, run);
    return finish();
}
