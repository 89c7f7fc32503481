// Times what should not notice ferry: MPI_Init, and an 8-byte message between two ranks.
//
// usage: bystander [FLAVOUR...]
// Prints nanoseconds. With each kind of window it also times the message beside an idle one, and
// without it just before, since the latency between two cores drifts.
#include "bench.h"

enum { REPEATS = 9 };
static const double BATCH_SECONDS = 0.002;

static void round_trip(void)
{
    long word = 0;
    if (rank == 0)
        MPI_Send(&word, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(&word, 1, MPI_LONG, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Send(&word, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
}

static double latency(void) { return 1e9 * time_step(round_trip, BATCH_SECONDS, MPI_COMM_WORLD) / 2; }

static void measure_beside(enum flavour flavour)
{
    double without[REPEATS], with[REPEATS];
    for (int i = 0; i < REPEATS; i++) {
        without[i] = latency();
        struct window w = open_window(flavour, 4096);
        with[i] = latency();
        if (i == 0)
            report_transports(w.win);
        close_window(&w);
    }
    report(median(without, REPEATS), "%s/without", flavour_names[flavour]);
    report(median(with, REPEATS), "%s/with", flavour_names[flavour]);
}

int main(int argc, char **argv)
{
    double began = now(), latencies[REPEATS];
    start(MPI_THREAD_SINGLE);
    report(1e9 * (now() - began), "init");
    require(size == 2, "usage: mpirun -n 2 bystander [FLAVOUR...]");
    for (int i = 0; i < REPEATS; i++)
        latencies[i] = latency();
    report(median(latencies, REPEATS), "latency");
    for (int i = 1; i < argc; i++)
        measure_beside(flavour_named(argv[i]));
    return MPI_Finalize();
}
