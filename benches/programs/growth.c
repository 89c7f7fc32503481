// Rank 0 reads scattered words of rank 1: from as many attached regions, with a datatype of as many
// blocks, or with as many outstanding requests.
//
// usage: growth regions|blocks|requests FLAVOUR COUNT
// Prints the median nanoseconds, and the most heap and shared bytes that a rank gained.
#include "bench.h"

enum { REPEATS = 5 };

static struct window window;
static MPI_Aint target, *offsets;
static long *words;
static int count;
static double idle_bytes, gained_bytes, paused_seconds;

static double held_bytes(void)
{
    struct usage used = usage();
    return used.heap + used.shared;
}

/* Called where the most is held, with the clock stopped. */
static void note_memory(void)
{
    double began = now(), gained = held_bytes() - idle_bytes;
    gained_bytes = gained > gained_bytes ? gained : gained_bytes;
    paused_seconds += now() - began;
}

static void with_regions(void)
{
    for (int i = 0; rank == 1 && i < count; i++)
        MPI_Win_attach(window.win, (char *)window.base + offsets[i], sizeof(long));
    MPI_Barrier(MPI_COMM_WORLD);
    note_memory();
    for (int i = 0; rank == 0 && i < count; i++)
        MPI_Get(&words[i], 1, MPI_LONG, 1, target + offsets[i], 1, MPI_LONG, window.win);
    MPI_Win_flush_all(window.win);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; rank == 1 && i < count; i++)
        MPI_Win_detach(window.win, (char *)window.base + offsets[i]);
}

static void with_blocks(void)
{
    MPI_Datatype type;
    if (rank != 0)
        return;
    MPI_Type_create_hindexed_block(count, 1, offsets, MPI_LONG, &type);
    MPI_Type_commit(&type);
    MPI_Get(words, count, MPI_LONG, 1, target, 1, type, window.win);
    note_memory();
    MPI_Win_flush(1, window.win);
    MPI_Type_free(&type);
}

static void with_requests(void)
{
    if (rank != 0)
        return;
    MPI_Request *requests = calloc(count, sizeof *requests);
    for (int i = 0; i < count; i++)
        MPI_Rget(&words[i], 1, MPI_LONG, 1, target + offsets[i], 1, MPI_LONG, window.win, &requests[i]);
    note_memory();
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    free(requests);
}

/* Every other word, shuffled, so that neither regions nor blocks merge. Each holds its offset. */
static void scatter_words(void)
{
    for (int i = 0; i < count; i++) {
        int other = random() % (i + 1);
        offsets[i] = offsets[other];
        offsets[other] = 2 * sizeof(long) * i;
        ((long *)window.base)[2 * i] = offsets[other];
    }
}

int main(int argc, char **argv)
{
    start(MPI_THREAD_SINGLE);
    require(argc == 4 && atoi(argv[3]) > 0, "usage: growth regions|blocks|requests FLAVOUR COUNT");
    void (*work)(void) = !strcmp(argv[1], "regions")    ? with_regions
                         : !strcmp(argv[1], "blocks")   ? with_blocks
                         : !strcmp(argv[1], "requests") ? with_requests
                                                        : NULL;
    require(work != NULL, "what grows must be regions, blocks or requests");
    count = atoi(argv[3]);
    MPI_Aint bytes = 2 * sizeof(long) * count;
    offsets = calloc(count, sizeof *offsets), words = calloc(count, sizeof *words);
    window = open_window(flavour_named(argv[2]), bytes);
    target = first_byte(&window, 1);
    if (work == with_regions)
        MPI_Win_detach(window.win, window.base);
    MPI_Win_lock_all(0, window.win);
    scatter_words();
    MPI_Win_sync(window.win);

    double seconds[REPEATS];
    idle_bytes = held_bytes();
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        memset(words, -1, count * sizeof *words);
        MPI_Barrier(MPI_COMM_WORLD);
        double began = now();
        paused_seconds = 0;
        work();
        MPI_Barrier(MPI_COMM_WORLD);
        seconds[repeat] = now() - began - paused_seconds;
        for (int i = 0; rank == 0 && i < count; i++)
            require(words[i] == offsets[i], "wrong data");
    }
    report(1e9 * median(seconds, REPEATS), "time");
    report(largest(gained_bytes), "memory");
    MPI_Win_unlock_all(window.win);
    if (work == with_regions)
        MPI_Win_attach(window.win, window.base, bytes);
    close_window(&window);
    return MPI_Finalize();
}
