// All ranks but the first take turns under its exclusive lock, as those of a work queue do.
//
// usage: waiters FLAVOUR
// Prints the nanoseconds from one holder to the next, for an addition, and for a read and a write.
#include "bench.h"

static const double BATCH_SECONDS = 0.02;

static struct window window;
static MPI_Aint counter;
static MPI_Comm waiters;
static long turns;

static void add(void)
{
    long one = 1;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
    MPI_Accumulate(&one, 1, MPI_LONG, 0, counter, 1, MPI_LONG, MPI_SUM, window.win);
    MPI_Win_unlock(0, window.win);
    turns++;
}

static void read_and_write(void)
{
    long value;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
    MPI_Get(&value, 1, MPI_LONG, 0, counter, 1, MPI_LONG, window.win);
    MPI_Win_flush(0, window.win);
    value++;
    MPI_Put(&value, 1, MPI_LONG, 0, counter, 1, MPI_LONG, window.win);
    MPI_Win_unlock(0, window.win);
    turns++;
}

static void measure(const char *name, void (*step)(void))
{
    double seconds = rank ? time_step(step, BATCH_SECONDS, waiters) : 0;
    report(1e9 * largest(seconds) / (size - 1), "%s", name);
}

int main(int argc, char **argv)
{
    start(MPI_THREAD_SINGLE);
    require(argc == 2, "usage: waiters FLAVOUR");
    window = open_window(flavour_named(argv[1]), sizeof(long));
    counter = first_byte(&window, 0);
    long *own = window.base;
    *own = 0;
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, rank, &waiters);

    measure("add", add);
    measure("read and write", read_and_write);

    long expected = (size - 1) * (long)largest(turns);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window.win);
    require(rank != 0 || *own == expected, "wrong data after the locks");
    MPI_Win_unlock(rank, window.win);
    close_window(&window);
    return MPI_Finalize();
}
