// Times a put and a get of 1 MiB on an allocated window, beside memcpy to and from the origin's own
// part of that window.
//
// usage: long_copy
// Prints nanoseconds.
#include "bench.h"

enum { BYTES = 1 << 20, REPEATS = 9 };
static const double BATCH_SECONDS = 0.002;

static struct window window;
static char *buffer;
/* Or the compiler would drop all but one of a batch's copies. */
static void *(*volatile copy)(void *, const void *, size_t) = memcpy;

static void flush(void) { MPI_Win_flush(1, window.win); }
static void put(void) { MPI_Put(buffer, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, window.win), flush(); }
static void get(void) { MPI_Get(buffer, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, window.win), flush(); }
static void copy_in(void) { copy(window.base, buffer, BYTES); }
static void copy_out(void) { copy(buffer, window.base, BYTES); }

static void measure(const char *name, void (*by_memcpy)(void), void (*by_mpi)(void))
{
    double plain[REPEATS], mpi[REPEATS];
    for (int i = 0; i < REPEATS; i++) {
        plain[i] = time_step(by_memcpy, BATCH_SECONDS, MPI_COMM_SELF);
        mpi[i] = time_step(by_mpi, BATCH_SECONDS, MPI_COMM_SELF);
    }
    report(1e9 * median(plain, REPEATS), "%s/memcpy", name);
    report(1e9 * median(mpi, REPEATS), "%s/mpi", name);
}

int main(void)
{
    start(MPI_THREAD_SINGLE);
    require(size == 2, "usage: mpirun -n 2 long_copy");
    window = open_window(ALLOCATE, BYTES);
    report_transports(window.win);
    if (rank == 0) {
        buffer = memset(malloc(BYTES), 1, BYTES);
        MPI_Win_lock_all(0, window.win);
        measure("put", copy_in, put);
        memset(window.base, 0, BYTES);
        measure("get", copy_out, get);
        MPI_Win_unlock_all(window.win);
        require(!memchr(buffer, 0, BYTES), "wrong data");
    }
    close_window(&window);
    return MPI_Finalize();
}
