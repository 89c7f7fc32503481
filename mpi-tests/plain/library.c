// A library that could make a window, and that gives a block from MPI_Alloc_mem to free.
#include <mpi.h>
#include <stdlib.h>

int make_window(MPI_Win *win) { return MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, win); }
void release(void *block) { free(block); }
