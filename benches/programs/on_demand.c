// The ranks' side of the Criterion benchmarks. For each count on standard input, takes that many
// steps and prints the nanoseconds. At the end of the input it checks the data.
//
// usage: on_demand window|OPERATION FLAVOUR BYTES THREADS
// The step `window` creates and frees one on each thread. steps.c has the operations.
#include "steps.h"
#include <pthread.h>

static enum flavour flavour;
static long bytes, count;

/* Collective. Sets `count`, unless the input has ended. */
static int read_count(void)
{
    if (rank == 0 && scanf("%ld", &count) != 1)
        count = 0;
    MPI_Bcast(&count, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    return count > 0;
}

static void *cycle_windows(void *comm)
{
    for (long i = 0; i < count; i++) {
        struct window w = open_window_on(*(MPI_Comm *)comm, flavour, bytes);
        close_window(&w);
    }
    return NULL;
}

static void time_windows(int threads)
{
    MPI_Comm comms[threads];
    pthread_t others[threads];
    comms[0] = MPI_COMM_WORLD;
    for (int i = 1; i < threads; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    while (read_count()) {
        double began = now();
        for (int i = 1; i < threads; i++)
            require(!pthread_create(&others[i], NULL, cycle_windows, &comms[i]), "cannot start a thread");
        cycle_windows(&comms[0]);
        for (int i = 1; i < threads; i++)
            pthread_join(others[i], NULL);
        report(1e9 * (now() - began), "time");
    }
}

static void time_operation(const char *name)
{
    begin_steps(name, flavour, bytes);
    while (read_count())
        report(1e9 * take_steps(count), "time");
    end_steps();
}

int main(int argc, char **argv)
{
    int threads = argc == 5 ? atoi(argv[4]) : 0;
    start(threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    require(threads > 0 && size == 2, "usage: mpirun -n 2 on_demand window|OPERATION FLAVOUR BYTES THREADS");
    flavour = flavour_named(argv[2]), bytes = atol(argv[3]);
    if (strcmp(argv[1], "window") == 0)
        time_windows(threads);
    else
        time_operation(argv[1]);
    return MPI_Finalize();
}
