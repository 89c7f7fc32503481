// Buffers and windows on a GPU. The argument is the GPU's library.
#define _GNU_SOURCE
#include "operations.h"
#include <errno.h>
#include <sys/uio.h>

/* The kernel refuses device addresses, after which ferry would quietly fall back to messages. */
#define WATCHED(call)                                                                                          \
    ssize_t call(pid_t process, const struct iovec *local, unsigned long locals, const struct iovec *remote,   \
                 unsigned long remotes, unsigned long flags)                                                   \
    {                                                                                                          \
        ssize_t done = ((typeof(&call))dlsym(RTLD_NEXT, #call))(process, local, locals, remote, remotes, flags); \
        CHECK(done >= 0 || errno != EFAULT, #call " got a device address");                                    \
        return done;                                                                                           \
    }
WATCHED(process_vm_readv)
WATCHED(process_vm_writev)

static void runtime_loaded_inside_an_epoch(const char *library)
{
    struct window w = open_window(ALLOCATE, 3 * sizeof(long), MPI_COMM_WORLD);
    long one = 1, old;
    int to = (rank + 1) % size;
    MPI_Win_lock_all(0, w.win);
    MPI_Fetch_and_op(&one, &old, MPI_LONG, to, 8, MPI_SUM, w.win);
    MPI_Win_flush(to, w.win);
    gpu_load(library);
    MPI_Fetch_and_op(&one, &old, MPI_LONG, to, 8, MPI_SUM, w.win);
    MPI_Win_flush(to, w.win);
    gpu_start();
    long *seven = gpu_long(7), *fetched = gpu_long(0), *both = gpu_long(40);
    MPI_Put(seven, 1, MPI_LONG, to, 0, 1, MPI_LONG, w.win);
    MPI_Fetch_and_op(both, both, MPI_LONG, to, 8, MPI_SUM, w.win);
    MPI_Win_flush(to, w.win);
    MPI_Get(fetched, 1, MPI_LONG, to, 0, 1, MPI_LONG, w.win);
    MPI_Win_unlock_all(w.win);
    same("fetched", 0, gpu_read(fetched), 7);
    same("operand as result", 0, gpu_read(both), 2);
    begin_local(w.win);
    same("sum", 0, ((long *)w.base)[1], 42);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

/* Rank 0 makes no MPI call meanwhile, so its helper threads, which have no context, do the work. */
static void counter_of_an_absent_target(void)
{
    enum { TURNS = 50 };
    long *counter = gpu_long(0), one = 1, old, sum = 0, total = (size - 1) * TURNS;
    MPI_Win win;
    MPI_Win_create(counter, rank == 0 ? sizeof(long) : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);
    for (int turn = 0; turn < TURNS && rank > 0; turn++) {
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, 0, MPI_SUM, win);
        MPI_Win_flush(0, win);
        sum += old;
    }
    while (rank == 0 && gpu_read(counter) < total)
        nap_ms(1);
    MPI_Win_unlock_all(win);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    same("sum of the fetched values", 0, sum, total * (total - 1) / 2);
    MPI_Win_free(&win);
}

static MPI_Datatype longs_at(MPI_Aint addresses[3])
{
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(3, 1, addresses, MPI_LONG, &type);
    MPI_Type_commit(&type);
    return type;
}

static void one_datatype_over_both_memories(void)
{
    long first = 1, last = 3, fetched[3], *middle = gpu_long(2);
    long *regions[] = {gpu_long(10), alloc_mem(sizeof(long)), gpu_long(30)};
    MPI_Aint all[MAX_RANKS][3];
    MPI_Win win;
    int to = (rank + size - 1) % size;
    *regions[1] = 20;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int i = 0; i < 3; i++)
        MPI_Win_attach(win, regions[i], sizeof(long));
    MPI_Allgather(regions, 3, MPI_AINT, all, 3, MPI_AINT, MPI_COMM_WORLD);
    MPI_Datatype origin = longs_at((MPI_Aint[]){(MPI_Aint)&first, (MPI_Aint)middle, (MPI_Aint)&last});
    MPI_Win_fence(0, win);
    MPI_Get_accumulate(MPI_BOTTOM, 1, origin, fetched, 3, MPI_LONG, to, 0, 1, longs_at(all[to]), MPI_SUM, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < 3; i++) {
        same("fetched", i, fetched[i], 10 * (i + 1));
        same("region", i, gpu_read(regions[i]), 11 * (i + 1));
        MPI_Win_detach(win, regions[i]);
    }
    MPI_Win_free(&win);
    MPI_Free_mem(regions[1]);
}

static int first_error(int code, int later) { return code != MPI_SUCCESS ? code : later; }

static void refused_operations_change_nothing(void)
{
    enum { BYTES = 3 << 19 };
    long *region = gpu_allocate(DEVICE, BYTES), *source = gpu_allocate(DEVICE, BYTES + 8), *result = gpu_long(5);
    _Atomic int *is_broken = dlsym(driver, "fake_is_broken");
    MPI_Aint starts[MAX_RANKS];
    MPI_Win win;
    int to = (rank + 1) % size, code;
    gpu_copy(region, &(long){6}, 8), gpu_copy(source, &(long){7}, 8);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_attach(win, region, BYTES);
    MPI_Allgather(&region, 1, MPI_AINT, starts, 1, MPI_AINT, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, win);
    code = MPI_Put(source, BYTES + 8, MPI_BYTE, to, starts[to], BYTES + 8, MPI_BYTE, win);
    expect_class("long put", first_error(code, MPI_Win_flush(to, win)), MPI_ERR_RMA_RANGE);
    code = MPI_Get(result, 1, MPI_LONG, to, starts[to] + BYTES, 1, MPI_LONG, win);
    expect_class("get", first_error(code, MPI_Win_flush(to, win)), MPI_ERR_RMA_RANGE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (is_broken) {
        *is_broken = 1;
        MPI_Barrier(MPI_COMM_WORLD);
        expect_class("failure here", MPI_Put(source, 1, MPI_LONG, to, starts[to], 1, MPI_LONG, win), MPI_ERR_OTHER);
        code = MPI_Put(&(long){8}, 1, MPI_LONG, to, starts[to], 1, MPI_LONG, win);
        expect_class("failure there", first_error(code, MPI_Win_flush(to, win)), MPI_ERR_OTHER);
        MPI_Barrier(MPI_COMM_WORLD);
        *is_broken = 0;
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    same("region", 0, gpu_read(region), 6);
    same("result", 0, gpu_read(result), 5);
}

/* Rank 0 captures its own stream, first outside MPI and then inside, while rank 1 adds to its GPU. */
static void capture_goes_on(void)
{
    enum { PER_THREAD = 2, GLOBAL_MODE = 0 };
    long *counter = gpu_long(0), one = 1;
    volatile char *is_done;
    void *graph;
    MPI_Win win, flag;
    stage = "capture";
    MPI_Win_create(counter, sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_allocate(1, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &is_done, &flag);
    MPI_Win_lock_all(0, win), MPI_Win_lock_all(0, flag);
    if (rank == 0)
        gpu_call("cuStreamBeginCapture_v2", "hipStreamBeginCapture", PER_THREAD, GLOBAL_MODE, 0, 0);
    for (int round = 0; round < 2; round++) {
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; rank == 1 && i < 20; i++)
            MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, win), MPI_Win_flush(0, win);
        if (rank == 1)
            MPI_Put(&one, 1, MPI_CHAR, 0, 0, 1, MPI_CHAR, flag), MPI_Win_flush(0, flag);
        while (rank == 0 && !*is_done)
            nap_ms(1);
    }
    if (rank == 0)
        MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_unlock_all(win), MPI_Win_unlock_all(flag);
    MPI_Win_free(&win), MPI_Win_free(&flag);
    if (rank == 0) {
        gpu_call("cuStreamEndCapture", "hipStreamEndCapture", PER_THREAD, (uintptr_t)&graph, 0, 0);
        same("sum", 0, gpu_read(counter), 41);
    }
}

int main(int argc, char **argv)
{
    start();
    runtime_loaded_inside_an_epoch(argv[argc - 1]);
    every_operation();
    counter_of_an_absent_target();
    one_datatype_over_both_memories();
    capture_goes_on();
    refused_operations_change_nothing();
    int (*is_undisturbed)(void) = dlsym(driver, "fake_is_undisturbed");
    CHECK(!is_undisturbed || is_undisturbed(), "the thread's context or device has changed");
    return finish();
}
