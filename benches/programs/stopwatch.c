// Preloaded into an application, prints rank 0's seconds from the end of MPI_Init to the start of
// MPI_Finalize. Launching takes longer than a short run, and has nothing to do with windows.
#include <mpi.h>
#include <stdio.h>

static double began;

int MPI_Init(int *argc, char ***argv)
{
    int code = PMPI_Init(argc, argv);
    began = MPI_Wtime();
    return code;
}

int MPI_Init_thread(int *argc, char ***argv, int wanted, int *provided)
{
    int code = PMPI_Init_thread(argc, argv, wanted, provided);
    began = MPI_Wtime();
    return code;
}

int MPI_Finalize(void)
{
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        printf("\nseconds\t%.6f\n", MPI_Wtime() - began);
        fflush(stdout);
    }
    return PMPI_Finalize();
}
