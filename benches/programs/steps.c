#include "steps.h"

static struct window window;
static MPI_Aint at;
static MPI_Datatype every_other;
static MPI_Group peer;
static int words;
static long *ones, *fetched, taken;

static void flush(void) { MPI_Win_flush(1, window.win); }
static void start_put(void) { MPI_Put(ones, words, MPI_LONG, 1, at, words, MPI_LONG, window.win); }
static void put(void) { start_put(), flush(); }
static void get(void) { MPI_Get(fetched, words, MPI_LONG, 1, at, words, MPI_LONG, window.win), flush(); }
static void strided_put(void) { MPI_Put(ones, words, MPI_LONG, 1, at, 1, every_other, window.win), flush(); }
static void fetch_and_op(void) { MPI_Fetch_and_op(ones, fetched, MPI_LONG, 1, at, MPI_SUM, window.win), flush(); }

static void accumulate(void)
{
    MPI_Accumulate(ones, words, MPI_LONG, 1, at, words, MPI_LONG, MPI_SUM, window.win);
    flush();
}

static void get_accumulate(void)
{
    MPI_Get_accumulate(ones, words, MPI_LONG, fetched, words, MPI_LONG, 1, at, words, MPI_LONG, MPI_SUM, window.win);
    flush();
}

static void compare_and_swap(void)
{
    long next = taken + 1;
    MPI_Compare_and_swap(&next, &taken, fetched, MPI_LONG, 1, at, window.win);
    flush();
}

static void rget(void)
{
    MPI_Request request;
    MPI_Rget(fetched, words, MPI_LONG, 1, at, words, MPI_LONG, window.win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void lock(void)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.win);
    start_put();
    MPI_Win_unlock(1, window.win);
}

static void fence(void)
{
    if (rank == 0)
        start_put();
    MPI_Win_fence(0, window.win);
}

static void pscw(void)
{
    if (rank == 0)
        MPI_Win_start(peer, 0, window.win), start_put(), MPI_Win_complete(window.win);
    else
        MPI_Win_post(peer, 0, window.win), MPI_Win_wait(window.win);
}

static const struct step {
    const char *name;
    void (*take)(void);
    enum { LOCK_ALL, OWN_LOCK, FENCE, OWN_GROUPS } epoch;
    enum { WRITES_ONES, READS_ONES, COUNTS } effect;
} steps[] = {
    {"put", put, LOCK_ALL, WRITES_ONES},
    {"strided_put", strided_put, LOCK_ALL, WRITES_ONES},
    {"get", get, LOCK_ALL, READS_ONES},
    {"rget", rget, LOCK_ALL, READS_ONES},
    {"accumulate", accumulate, LOCK_ALL, COUNTS},
    {"get_accumulate", get_accumulate, LOCK_ALL, COUNTS},
    {"fetch_and_op", fetch_and_op, LOCK_ALL, COUNTS},
    {"compare_and_swap", compare_and_swap, LOCK_ALL, COUNTS},
    {"lock", lock, OWN_LOCK, WRITES_ONES},
    {"fence", fence, FENCE, WRITES_ONES},
    {"pscw", pscw, OWN_GROUPS, WRITES_ONES},
    {0},
}, *step;

void begin_steps(const char *name, enum flavour flavour, long bytes)
{
    for (step = steps; step->name && strcmp(step->name, name) != 0; step++) {
    }
    require(step->name != NULL, "no such operation");
    words = bytes / sizeof(long);
    ones = malloc(bytes), fetched = calloc(1, bytes);
    window = open_window(flavour, 2 * bytes);
    at = first_byte(&window, 1);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window.win);
    for (int i = 0; i < 2 * words; i++)
        ones[i / 2] = 1, ((long *)window.base)[i] = step->effect == READS_ONES;
    MPI_Win_unlock(rank, window.win);

    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_excl(world, 1, &rank, &peer);
    MPI_Type_vector(words, 1, 2, MPI_LONG, &every_other);
    MPI_Type_commit(&every_other);
    MPI_Barrier(MPI_COMM_WORLD);
    if (step->epoch == LOCK_ALL)
        MPI_Win_lock_all(0, window.win);
    if (step->epoch == FENCE)
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window.win);
}

double take_steps(long count)
{
    int takes_part = rank == 0 || step->epoch >= FENCE;
    long end = taken + count;
    double began = now();
    for (; takes_part && taken < end; taken++)
        step->take();
    taken = end;
    return now() - began;
}

void end_steps(void)
{
    if (step->epoch == LOCK_ALL)
        MPI_Win_unlock_all(window.win);
    if (step->epoch == FENCE)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    MPI_Barrier(MPI_COMM_WORLD);

    int is_read = step->effect == READS_ONES, stride = step->take == strided_put ? 2 : 1;
    const long *result = is_read ? fetched : window.base;
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window.win);
    for (int i = 0; rank == (is_read ? 0 : 1) && i < words; i++)
        require(result[i * stride] == (step->effect == COUNTS ? taken : 1), "wrong data");
    MPI_Win_unlock(rank, window.win);
    close_window(&window);
}
