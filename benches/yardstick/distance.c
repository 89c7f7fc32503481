// Linked with yardstick.c for --split. After each barrier it prints "distance<TAB>nanoseconds": how
// long a cache line takes from rank 0's core to rank 1's and back. The line is in the file
// DISTANCE_FILE, so the contender has no part in it.
#include <assert.h>
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BATCHES = 10, TRIPS = 100 };

static atomic_long *ball;
static int rank;

static void map_ball(void)
{
    int file = open(DISTANCE_FILE, O_RDWR | O_CREAT, 0600);
    assert(file >= 0 && ftruncate(file, sizeof *ball) == 0);
    ball = mmap(NULL, sizeof *ball, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    assert(ball != MAP_FAILED);
    close(file);
    *ball = 0;
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
}

static double round_trip(void)
{
    double began = PMPI_Wtime();
    for (int i = 0; i < TRIPS; i++) {
        while (*ball != rank) {
        }
        atomic_store_explicit(ball, 1 - rank, memory_order_release);
    }
    return (PMPI_Wtime() - began) / TRIPS;
}

int MPI_Barrier(MPI_Comm comm)
{
    if (!ball)
        map_ball();
    PMPI_Barrier(comm);
    double least = round_trip();
    for (int i = 1; i < BATCHES; i++) {
        double time = round_trip();
        least = time < least ? time : least;
    }
    if (rank == 0)
        printf("distance\t%.1f\n", 1e9 * least);
    return PMPI_Barrier(comm);
}
