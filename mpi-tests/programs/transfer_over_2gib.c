// One MPI_Put (or, with the argument "get", one MPI_Get) of slightly more than 2^31 bytes
// arrives whole. The source is mostly untouched zero pages, so about 2 GiB of memory is used.
// ranks: 2
// also: -- get
// also: osc_ferry_single_copy=0
// also: osc_ferry_single_copy=0 -- get
#include "check.h"
#include <sys/mman.h>

int main(int argc, char **argv)
{
    const int count = (1 << 28) + 1024, step = 1 << 20;
    int get = argc > 1 && strcmp(argv[1], "get") == 0;
    int64_t *data = calloc(count, 8);
    MPI_Win win;
    start();
    if (!data) {
        printf("no memory for the buffer\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    int source = get ? 1 : 0;
    if (rank != source) /* only to make first touch faster */
        madvise((void *)((uintptr_t)data & ~(uintptr_t)4095), count * 8L, MADV_HUGEPAGE);
    for (int i = 1023; rank == source && i < count; i += step)
        data[i] = data[i - 1023] = i;
    MPI_Win_create(data, rank == 1 ? count * 8L : 0, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_fence(0, win);
    if (rank == 0 && get)
        MPI_Get(data, count, MPI_INT64_T, 1, 0, count, MPI_INT64_T, win);
    else if (rank == 0)
        MPI_Put(data, count, MPI_INT64_T, 1, 0, count, MPI_INT64_T, win);
    MPI_Win_fence(0, win);
    for (int i = 1023; rank != source && i < count; i += step) {
        same("word", i - 1023, data[i - 1023], i);
        same("word", i, data[i], i);
    }
    MPI_Win_free(&win);
    free(data);
    return finish();
}
