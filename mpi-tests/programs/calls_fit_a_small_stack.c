// No one-sided call takes 8 KiB of stack, the first ones included, so they run on user-level threads.
// ranks: 3
// also: osc_ferry_alloc_mem=1
#include "check.h"
#include <ucontext.h>

enum { N = 1 << 16, MOST = 8 << 10, PAINT = 0xa5 };
static unsigned char stack[1 << 20];

/* Paints the stack below the caller, and measures how much of that the call overwrites. */
#define MEASURED(call)                                                        \
    do {                                                                      \
        unsigned char *top = __builtin_frame_address(0), *lowest = top - 65536; \
        for (volatile unsigned char *at = lowest; at < top - 512; at++)       \
            *at = PAINT;                                                      \
        call;                                                                 \
        while (*lowest == PAINT)                                              \
            lowest++;                                                         \
        CHECK(top - lowest < MOST, "%.24s takes %ld bytes", #call, top - lowest); \
    } while (0)

static double out[N], back[N], one = 1, old;
static MPI_Datatype column;
static MPI_Win win;
static MPI_Aint at[MAX_RANKS];

static void operate(int target, int count)
{
    static MPI_Request request;
    MEASURED(MPI_Put(out, count, MPI_DOUBLE, target, at[target], count, MPI_DOUBLE, win));
    MEASURED(MPI_Win_flush(target, win));
    MEASURED(MPI_Accumulate(out, N / 4, MPI_DOUBLE, target, at[target], 1, column, MPI_SUM, win));
    MEASURED(MPI_Get_accumulate(out, 1, column, back, 1, column, target, at[target], 1, column, MPI_MAX, win));
    MEASURED(MPI_Fetch_and_op(&one, &old, MPI_DOUBLE, target, at[target], MPI_SUM, win));
    MEASURED(MPI_Compare_and_swap(&one, &one, &old, MPI_LONG, target, at[target], win));
    MEASURED(MPI_Win_flush_all(win));
    MEASURED(MPI_Rget(back, count, MPI_DOUBLE, target, at[target], count, MPI_DOUBLE, win, &request));
    MEASURED(MPI_Wait(&request, MPI_STATUS_IGNORE));
}

static void run(int flavor)
{
    static MPI_Group next, previous;
    static double *own;
    next = only_rank((rank + 1) % size), previous = only_rank((rank + size - 1) % size);
    if (flavor == ALLOCATE)
        MEASURED(PMPI_Win_allocate(sizeof out, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win));
    else if (uses_alloc_mem())
        MEASURED(own = alloc_mem(sizeof out));
    else
        own = malloc(sizeof out);
    if (flavor == CREATE)
        MEASURED(PMPI_Win_create(own, sizeof out, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win));
    if (flavor == DYNAMIC) {
        MEASURED(PMPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win));
        MEASURED(MPI_Win_attach(win, own, sizeof out));
    }
    CHECK(strcmp(hint_of(win, "ferry_transports"), "missing") != 0, "the window is not ferry's");
    MPI_Allgather(&(MPI_Aint){flavor == DYNAMIC ? (MPI_Aint)own : 0}, 1, MPI_AINT, at, 1, MPI_AINT, MPI_COMM_WORLD);
    for (int round = 0; round < 3 * size; round++) {
        MEASURED(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, round % size, 0, win));
        operate(round % size, (int[]){1, 200, N}[round / size]);
        MEASURED(MPI_Win_unlock(round % size, win));
    }
    /* Now a call may have to serve the others' operations as it waits. */
    MPI_Barrier(MPI_COMM_WORLD);
    MEASURED(MPI_Win_lock_all(0, win));
    for (int round = 0; round < 3 * size; round++)
        operate((rank + 1 + round) % size, N);
    MEASURED(MPI_Win_unlock_all(win));
    MEASURED(MPI_Win_fence(0, win));
    MEASURED(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
    MEASURED(MPI_Win_post(previous, 0, win));
    MEASURED(MPI_Win_start(next, 0, win));
    MEASURED(MPI_Win_complete(win));
    MEASURED(MPI_Win_wait(win));
    MEASURED(MPI_Win_free(&win));
    if (flavor != ALLOCATE)
        uses_alloc_mem() ? (void)MPI_Free_mem(own) : free(own);
}

static void run_all(void) { for_each_flavor(FLAVORS, run); }

int main(void)
{
    ucontext_t scheduler, task;
    start();
    MPI_Type_vector(N / 4, 1, 4, MPI_DOUBLE, &column), MPI_Type_commit(&column);
    getcontext(&task);
    task.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack}, task.uc_link = &scheduler;
    makecontext(&task, run_all, 0);
    swapcontext(&scheduler, &task);
    MPI_Type_free(&column);
    return finish();
}
