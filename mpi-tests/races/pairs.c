// Two pairs of ranks have the same race, and rank 0 has no window. One rank of each pair frees its window
// from within MPI_Finalize, as a library does, while the other waits for it outside.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static MPI_Win win;

static int free_window(MPI_Comm comm, int key, void *value, void *state)
{
    (void)comm, (void)key, (void)value, (void)state;
    return MPI_Win_free(&win);
}

int main(void)
{
    MPI_Comm pair;
    int rank, key, status, *base;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, (rank + 1) / 2, 0, &pair);
    if (rank > 0) {
        MPI_Win_allocate(sizeof *base, 1, MPI_INFO_NULL, pair, &base, &win);
        MPI_Win_fence(0, win);
        MPI_Put(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
        MPI_Win_fence(0, win);
    }
    if (rank % 2) {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, free_window, &key, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    } else if (rank > 0) {
        MPI_Win_free(&win);
    }
    MPI_Comm_free(&pair);
    MPI_Finalize();
    if (fork() == 0)
        exit(0);
    wait(&status);
    printf("rank %d's child ends with %d\n", rank, WEXITSTATUS(status));
    return 0;
}
