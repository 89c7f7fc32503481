// Every operation, on every kind of memory and layout, must change exactly the bytes that it changes
// when all memory is the host's.
#include "gpu.h"

enum call { PUT, GET, ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP };
enum { SHAPES = 5, SHORT = 12, MOST_CASES = 1000 };

/* Each has a part of its own in the window, the operands and the results. */
static struct operation {
    enum call call;
    MPI_Op op;
    MPI_Datatype origin, result, target;
    long at;
} operations[MOST_CASES];
static int operation_count;
static long arena_bytes;

/* Room for twice `count` elements holds it. `count` is a multiple of 4. */
static MPI_Datatype shaped(int shape, int count, MPI_Datatype element)
{
    MPI_Datatype type, falling;
    int quarter = count / 4, lengths[] = {quarter + 1, 2 * quarter, quarter - 1};
    int places[] = {6 * quarter, 1, 3 * quarter}, last = 2 * count - 2;
    switch (shape % SHAPES) {
    case 0: MPI_Type_contiguous(count, element, &type); break;
    case 1: MPI_Type_vector(count / 2, 2, 4, element, &type); break;
    case 2: MPI_Type_indexed(3, lengths, places, element, &type); break;
    case 3: MPI_Type_vector(4, quarter, 2 * quarter - 1, element, &type); break;
    default:
        MPI_Type_vector(4, quarter, -2 * quarter, element, &falling);
        MPI_Aint bound, extent;
        MPI_Type_get_extent(element, &bound, &extent);
        MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){(last - quarter) * extent}, falling, &type);
    }
    MPI_Type_commit(&type);
    return type;
}

/* The digits of `shapes`, to base SHAPES, are those of the target, the origin and the result. */
static void add(enum call call, MPI_Op op, MPI_Datatype element, int count, int shapes)
{
    MPI_Aint bound, extent;
    struct operation it = {call, op, element, element, element, arena_bytes};
    if (call < FETCH_AND_OP) {
        it.target = shaped(shapes, count, element);
        it.origin = shaped(shapes / SHAPES, count, element);
        it.result = shaped(shapes / SHAPES / SHAPES, count, element);
    }
    MPI_Type_get_extent(element, &bound, &extent);
    arena_bytes += (2 * count * extent + 63) / 64 * 64;
    operations[operation_count++] = it;
}

static void list_operations(void)
{
    MPI_Op all[] = {MPI_REPLACE, MPI_NO_OP, MPI_SUM,  MPI_PROD, MPI_MAX, MPI_MIN,    MPI_BAND,
                    MPI_BOR,     MPI_BXOR,  MPI_LAND, MPI_LOR,  MPI_LXOR, MPI_MAXLOC, MPI_MINLOC};
    MPI_Datatype record;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_SHORT, MPI_DOUBLE}, &record);
    /* With the operations that each takes, as bits. */
    struct {
        MPI_Datatype type;
        int ops;
    } elements[] = {{MPI_UINT8_T, 0xfff},   {MPI_SHORT, 0xfff},       {MPI_INT, 0xfff},
                    {MPI_LONG, 0xfff},      {MPI_FLOAT, 0x3f},        {MPI_DOUBLE, 0x3f},
                    {MPI_LONG_DOUBLE, 0x3f}, {MPI_C_DOUBLE_COMPLEX, 0xf}, {MPI_DOUBLE_INT, 0x3003},
                    {MPI_SHORT_INT, 0x3003}};
    for (int e = 0; e < 10; e++) {
        for (int o = 0; o < 14; o++)
            for (enum call call = ACCUMULATE + (all[o] == MPI_NO_OP); call <= FETCH_AND_OP; call++)
                if (elements[e].ops >> o & 1)
                    add(call, all[o], elements[e].type, SHORT, operation_count * 7);
        for (int matches = 0; matches < 2 && e < 4; matches++)
            add(COMPARE_AND_SWAP, matches ? MPI_REPLACE : MPI_NO_OP, elements[e].type, 1, 0);
    }
    for (int shapes = 0; shapes < SHAPES * SHAPES; shapes++) {
        add(PUT, NULL, shapes % 2 ? MPI_INT : record, SHORT, shapes);
        add(GET, NULL, shapes % 2 ? record : MPI_CHAR, SHORT, shapes % SHAPES + shapes * SHAPES);
    }
    /* Long enough for single copy and for registration, and then for several pieces. */
    add(PUT, NULL, MPI_DOUBLE, 16000, 0);
    add(GET, NULL, MPI_DOUBLE, 16000, 0);
    add(GET_ACCUMULATE, MPI_REPLACE, record, 400, 1);
    add(PUT, NULL, MPI_DOUBLE, 140000, 1 * SHAPES);
    add(GET, NULL, MPI_DOUBLE, 140000, 1 + 4 * SHAPES * SHAPES);
    add(GET_ACCUMULATE, MPI_SUM, MPI_DOUBLE, 140000, 2 + 3 * SHAPES);
    add(GET_ACCUMULATE, MPI_MAXLOC, MPI_DOUBLE_INT, 90000, 0);
}

/* Small enough to make no NaN, and with zeros for the logical operations. */
static char *pattern(unsigned seed)
{
    char *bytes = malloc(arena_bytes);
    for (long i = 0; i < arena_bytes; i++)
        seed = seed * 1664525 + 1013904223, bytes[i] = i / 16 % 7 ? seed >> 26 : 0;
    return bytes;
}

static void issue(struct operation *it, char *operands, char *compare, char *results, int to, MPI_Aint at, MPI_Win win,
                  MPI_Request *request)
{
    char *in = operands + it->at, *out = results + it->at;
    at += it->at;
    switch (it->call) {
    case PUT:
        request ? MPI_Rput(in, 1, it->origin, to, at, 1, it->target, win, request)
                : MPI_Put(in, 1, it->origin, to, at, 1, it->target, win);
        break;
    case GET:
        request ? MPI_Rget(out, 1, it->result, to, at, 1, it->target, win, request)
                : MPI_Get(out, 1, it->result, to, at, 1, it->target, win);
        break;
    case ACCUMULATE:
        request ? MPI_Raccumulate(in, 1, it->origin, to, at, 1, it->target, it->op, win, request)
                : MPI_Accumulate(in, 1, it->origin, to, at, 1, it->target, it->op, win);
        break;
    case GET_ACCUMULATE:
        request ? MPI_Rget_accumulate(in, 1, it->origin, out, 1, it->result, to, at, 1, it->target, it->op, win,
                                      request)
                : MPI_Get_accumulate(in, 1, it->origin, out, 1, it->result, to, at, 1, it->target, it->op, win);
        break;
    case FETCH_AND_OP: MPI_Fetch_and_op(in, out, it->target, to, at, it->op, win); break;
    case COMPARE_AND_SWAP:
        MPI_Compare_and_swap(in, it->op == MPI_REPLACE ? compare + it->at : in, out, it->target, to, at, win);
    }
}

enum { WINDOW, OPERANDS, RESULTS, COMPARANDS, ARENAS };

/* Runs them all on the rank that is `distance` ahead, and leaves the window and the results in `after`.
   Every rank's window starts the same, so the comparands are its first values. */
static void run_operations(char *arenas[ARENAS], char *before[ARENAS], char *after[ARENAS], int is_dynamic,
                           int distance)
{
    static MPI_Request requests[MOST_CASES];
    MPI_Aint own = 0, starts[MAX_RANKS];
    MPI_Win win;
    int to = (rank + distance) % size;
    for (int i = 0; i < ARENAS; i++)
        gpu_copy(arenas[i], before[i], arena_bytes);
    if (is_dynamic) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Win_attach(win, arenas[WINDOW], arena_bytes);
        MPI_Get_address(arenas[WINDOW], &own);
    } else {
        void *base;
        int found;
        MPI_Win_create(arenas[WINDOW], arena_bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Win_get_attr(win, MPI_WIN_BASE, &base, &found);
        CHECK(base == arenas[WINDOW], "MPI_WIN_BASE is wrong");
    }
    MPI_Allgather(&own, 1, MPI_AINT, starts, 1, MPI_AINT, MPI_COMM_WORLD);
    is_dynamic ? MPI_Win_lock_all(0, win) : MPI_Win_fence(0, win);
    for (int i = 0; i < operation_count; i++) {
        requests[i] = MPI_REQUEST_NULL;
        issue(operations + i, arenas[OPERANDS], arenas[COMPARANDS], arenas[RESULTS], to, starts[to], win,
              is_dynamic && i % 2 ? requests + i : NULL);
    }
    MPI_Waitall(operation_count, requests, MPI_STATUSES_IGNORE);
    is_dynamic ? MPI_Win_unlock_all(win) : MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    gpu_copy(after[WINDOW], arenas[WINDOW], arena_bytes);
    gpu_copy(after[RESULTS], arenas[RESULTS], arena_bytes);
}

static void compare_arenas(const char *what, const char *got, const char *want)
{
    for (int i = 0; i < operation_count; i++) {
        long at = operations[i].at, end = i + 1 < operation_count ? operations[i + 1].at : arena_bytes;
        CHECK(!memcmp(got + at, want + at, end - at), "%s of operation %d differ", what, i);
    }
}

static void every_operation(void)
{
    static const enum memory mixes[][ARENAS] = {{DEVICE, DEVICE, DEVICE, DEVICE}, {HOST, DEVICE, POOL, HOST},
                                                {POOL, HOST, HOST, DEVICE},       {MANAGED, MANAGED, PINNED, PINNED},
                                                {DEVICE, PINNED, MANAGED, HOST},  {PINNED, HOST, DEVICE, MANAGED}};
    char *before[ARENAS], *want[ARENAS], *got[ARENAS], *arenas[PINNED + 1][ARENAS];
    list_operations();
    for (int i = 0; i < ARENAS; i++) {
        before[i] = pattern(i % COMPARANDS), want[i] = malloc(arena_bytes), got[i] = malloc(arena_bytes);
        for (enum memory memory = HOST; memory <= PINNED; memory++)
            arenas[memory][i] = gpu_allocate(memory, arena_bytes);
    }
    run_operations(arenas[HOST], before, want, 0, 1);
    CHECK(memcmp(want[WINDOW], before[WINDOW], arena_bytes), "nothing was written");
    CHECK(memcmp(want[RESULTS], before[RESULTS], arena_bytes), "nothing was fetched");
    /* Neighbours have different mixes. The last rounds have each rank for its own target. */
    for (int round = 0; round < 8; round++) {
        char *chosen[ARENAS], name[16];
        sprintf(name, "round %d", round), stage = name;
        for (int i = 0; i < ARENAS; i++)
            chosen[i] = arenas[mixes[(round + rank) % 6][i]][i];
        run_operations(chosen, before, got, round % 2, round < 6);
        compare_arenas("the targets", got[WINDOW], want[WINDOW]);
        compare_arenas("the results", got[RESULTS], want[RESULTS]);
        stage = "-";
    }
}
