// Times put, get and accumulate from rank 0 to rank 1 at each size, and checks every byte.
//
// usage: sweep FLAVOUR OPERATION[,OPERATION...] BYTES...
// Prints nanoseconds per operation, or "wrong", as OPERATION/MEASURE/BYTES. For `latency` a flush
// follows each operation, and for `bandwidth` it follows a burst of them on adjacent memory.
#include "bench.h"
#include <unistd.h>

enum { BURST_OPERATIONS = 64, BURST_BYTES = 4 << 20, GUARD_BYTES = 64, STALL_SECONDS = 10 };
static const double BATCH_SECONDS = 0.001;

enum operation { PUT, GET, ACCUMULATE, OPERATIONS };
static const char *const operation_names[OPERATIONS] = {"put", "get", "accumulate"};

static struct window window;
static MPI_Aint target;
static void *buffer;

/* The point that is being measured. */
static enum operation operation;
static long bytes, burst, steps;

/* Sums are of doubles wherever the size allows, since programs use those. */
static int sums_doubles(void) { return operation == ACCUMULATE && bytes % sizeof(double) == 0; }

static void step(void)
{
    MPI_Datatype type = sums_doubles() ? MPI_DOUBLE : MPI_UNSIGNED_CHAR;
    int count = sums_doubles() ? bytes / (long)sizeof(double) : bytes;
    for (long offset = 0; offset < burst * bytes; offset += bytes) {
        char *origin = (char *)buffer + offset;
        if (operation == PUT)
            MPI_Put(origin, count, type, 1, target + offset, count, type, window.win);
        else if (operation == GET)
            MPI_Get(origin, count, type, 1, target + offset, count, type, window.win);
        else
            MPI_Accumulate(origin, count, type, 1, target + offset, count, type, MPI_SUM, window.win);
    }
    MPI_Win_flush(1, window.win);
    steps++;
}

/* The pattern's period is prime, so that a misplaced piece shows. */
enum { PERIOD = 251, PATTERN_BYTES = PERIOD * sizeof(double) };

static const void *pattern_times(long factor)
{
    static union {
        double doubles[PERIOD];
        unsigned char bytes[PATTERN_BYTES];
    } pattern;
    if (sums_doubles())
        for (int i = 0; i < PERIOD; i++)
            pattern.doubles[i] = (i + 1) * factor;
    else
        for (int i = 0; i < PATTERN_BYTES; i++)
            pattern.bytes[i] = (i % PERIOD + 1) * factor;
    return &pattern;
}

static long smaller(long a, long b) { return a < b ? a : b; }

static void fill(char *memory, long factor, char guard)
{
    const void *pattern = pattern_times(factor);
    for (long done = 0; done < burst * bytes; done += PATTERN_BYTES)
        memcpy(memory + done, pattern, smaller(PATTERN_BYTES, burst * bytes - done));
    memset(memory + burst * bytes, guard, GUARD_BYTES);
}

static int holds(const char *memory, long factor, char guard)
{
    const void *pattern = pattern_times(factor);
    int is_right = 1;
    for (long done = 0; done < burst * bytes; done += PATTERN_BYTES)
        is_right &= !memcmp(memory + done, pattern, smaller(PATTERN_BYTES, burst * bytes - done));
    for (int i = 0; i < GUARD_BYTES; i++)
        is_right &= memory[burst * bytes + i] == guard;
    return is_right;
}

static void measure(const char *name, long operations_per_flush)
{
    int is_source = rank == (operation == GET);
    char *memory = rank == 0 ? buffer : window.base, guard = 'a' + rank;
    double seconds = 0;
    burst = operations_per_flush, steps = 0;
    alarm(STALL_SECONDS); /* A peer that hangs should not use up the job's whole time limit. */

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window.win);
    fill(memory, is_source, guard);
    MPI_Win_unlock(rank, window.win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Win_lock_all(0, window.win);
        seconds = time_step(step, BATCH_SECONDS, MPI_COMM_SELF);
        if (steps % 256 == 0) /* Sums of bytes would be back at zero. */
            step();
        MPI_Win_unlock_all(window.win);
    }
    MPI_Bcast(&steps, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window.win);
    int is_right = holds(memory, operation == ACCUMULATE && !is_source ? steps : 1, guard);
    MPI_Win_unlock(rank, window.win);

    if (!largest(!is_right))
        report(1e9 * seconds / burst, "%s/%s/%ld", operation_names[operation], name, bytes);
    else if (rank == 0)
        printf("%s/%s/%ld\twrong\n", operation_names[operation], name, bytes);
}

int main(int argc, char **argv)
{
    alarm(3 * STALL_SECONDS);
    start(MPI_THREAD_SINGLE);
    require(argc > 3 && size == 2, "usage: mpirun -n 2 sweep FLAVOUR OPERATION[,OPERATION...] BYTES...");
    long room = BURST_BYTES;
    for (int i = 3; i < argc; i++) {
        require(atol(argv[i]) > 0 && atol(argv[i]) <= INT32_MAX, "a size must be from 1 to 2^31 - 1");
        room = atol(argv[i]) > room ? atol(argv[i]) : room;
    }
    alarm(STALL_SECONDS);
    buffer = malloc(room + GUARD_BYTES);
    require(buffer != NULL, "no memory for the origin's buffer");
    window = open_window(flavour_named(argv[1]), room + GUARD_BYTES);
    target = first_byte(&window, 1);
    report_transports(window.win);

    for (operation = 0; operation < OPERATIONS; operation++) {
        if (!strstr(argv[2], operation_names[operation]))
            continue;
        for (int i = 3; i < argc; i++) {
            bytes = atol(argv[i]);
            measure("latency", 1);
            measure("bandwidth", bytes > BURST_BYTES ? 1 : smaller(BURST_OPERATIONS, BURST_BYTES / bytes));
        }
    }
    close_window(&window);
    free(buffer);
    return MPI_Finalize();
}
