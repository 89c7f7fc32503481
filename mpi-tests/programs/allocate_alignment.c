// MPI_Win_allocate returns memory aligned like malloc's on every rank, whatever the sizes of
// the others, and honours mpi_minimum_memory_alignment. (Both come from MPI 4, not 3.1.)
// beyond the standard
// ranks: 3
#include "check.h"
#include <stddef.h>

int main(void)
{
    const MPI_Aint bytes[3] = {1, 24, 4100};
    start();
    for (int k = 0; k < 6; k++) {
        size_t alignment = k < 3 ? _Alignof(max_align_t) : 4096;
        MPI_Info info;
        MPI_Win win;
        void *base;
        stage = k < 3 ? "default" : "hint";
        MPI_Info_create(&info);
        if (k >= 3)
            MPI_Info_set(info, "mpi_minimum_memory_alignment", "4096");
        MPI_Win_allocate(bytes[k % 3], 1, info, MPI_COMM_WORLD, &base, &win);
        same("misalignment with size", bytes[k % 3], (uintptr_t)base % alignment, 0);
        MPI_Win_free(&win);
        MPI_Info_free(&info);
    }
    return finish();
}
