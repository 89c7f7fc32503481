// Rank 1 alone has the variable in the arguments, as one part of an MPMD job would. Prints who serves a
// window of all ranks, and one of the others.
#include "check.h"

static void use(MPI_Comm comm)
{
    MPI_Win win;
    int *own, place, ranks, sum;
    MPI_Comm_rank(comm, &place), MPI_Comm_size(comm, &ranks);
    PMPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, comm, &own, &win);
    if (rank == 0)
        printf("%s ", strcmp(hint_of(win, "ferry_transports"), "missing") ? "ferry" : "other");
    MPI_Win_fence(0, win);
    MPI_Put(&place, 1, MPI_INT, (place + 1) % ranks, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    MPI_Allreduce(own, &sum, 1, MPI_INT, MPI_SUM, comm);
    same("sum", ranks, sum, ranks * (ranks - 1) / 2);
    MPI_Win_free(&win);
}

int main(int argc, char **argv)
{
    MPI_Comm others;
    if (argc == 3 && strcmp(getenv("OMPI_COMM_WORLD_RANK"), "1") == 0)
        setenv(argv[1], argv[2], 1);
    start();
    use(MPI_COMM_WORLD);
    MPI_Comm_split(MPI_COMM_WORLD, rank == 1, 0, &others);
    use(others);
    MPI_Comm_free(&others);
    return finish();
}
