// With XPMEM, windows on private memory are reached by loads and stores, and whatever it cannot reach takes
// another path. With the real library, the counts of the fake one go unchecked.
#include "check.h"
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, N = 8 * PAGE / sizeof(long) };
static _Atomic long *attaches, *attachments, *refuses;
static int next;
static sigjmp_buf back;

static MPI_Win create(void *base, MPI_Aint bytes)
{
    MPI_Win win;
    MPI_Win_create(base, bytes, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    return win;
}

/* Each rank writes the first `count` words of the next, and adds to the first of every rank. */
static void exchange(MPI_Win win, long *own, const MPI_Aint *at, int count)
{
    static long sent[N], got[N], round;
    long one = 1;
    round++;
    for (int i = 0; i < count; i++)
        sent[i] = 1000 * round + i;
    MPI_Win_fence(0, win);
    same("put", 0, MPI_Put(sent, count, MPI_LONG, next, at ? at[next] : 0, count, MPI_LONG, win), MPI_SUCCESS);
    MPI_Win_fence(0, win);
    for (int i = 0; i < 300 * size; i++)
        MPI_Accumulate(&one, 1, MPI_LONG, i % size, at ? at[i % size] : 0, 1, MPI_LONG, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Get(got, count, MPI_LONG, next, at ? at[next] : 0, count, MPI_LONG, win);
    same("fence", 0, MPI_Win_fence(MPI_MODE_NOSUCCEED, win), MPI_SUCCESS);
    sent[0] += 300 * size;
    CHECK(!memcmp(own, sent, count * sizeof *own) && !memcmp(got, sent, count * sizeof *own), "wrong data");
}

static void exchange_on(long *own, int count)
{
    MPI_Win win = create(own, count * sizeof *own);
    exchange(win, own, NULL, count);
    MPI_Win_free(&win);
}

static void attaching_is_lazy_and_is_kept(long *heap)
{
    MPI_Win win = create(heap, N * sizeof *heap);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    same("attaches without an access", 0, attaches ? *attaches : 0, 0);
    /* Rank 0 takes messages meanwhile, which must be atomic with the others' loads and stores. */
    if (refuses)
        *refuses = rank == 0;
    exchange_on(heap, N);
    if (refuses)
        *refuses = 0;
    exchange_on(heap, N), exchange_on(heap + 8, N - 8);
    same("attaches", 0, attaches ? *attaches : size - 1, size - 1);
}

/* Only loads and stores reach a process that is stopped. */
static void a_stopped_target_is_reached(MPI_Win win, MPI_Aint at)
{
    long value = 5, old, got[2];
    int process = getpid();
    MPI_Datatype pair;
    MPI_Type_vector(2, 1, 2, MPI_LONG, &pair), MPI_Type_commit(&pair);
    MPI_Bcast(&process, 1, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        kill(process, SIGSTOP), nap_ms(100);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        MPI_Put((long[]){7, 8}, 2, MPI_LONG, 1, at, 1, pair, win);
        MPI_Win_flush(1, win);
        MPI_Fetch_and_op(&value, &old, MPI_LONG, 1, at, MPI_SUM, win);
        MPI_Get(got, 2, MPI_LONG, 1, at, 1, pair, win);
        MPI_Win_unlock(1, win);
        kill(process, SIGCONT);
        CHECK(old == 7 && got[0] == 12 && got[1] == 8, "%ld, %ld and %ld", old, got[0], got[1]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Type_free(&pair);
}

static void a_created_window(long *heap)
{
    MPI_Aint bytes;
    int unit, status;
    long *theirs;
    MPI_Win win = create(heap, N * sizeof *heap);
    a_stopped_target_is_reached(win, 0);
    exchange(win, heap, NULL, N);
    if (fork() == 0) {
        memset(heap, 0, N * sizeof *heap);
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0 && heap[1] != 0, "the child has ended with %d", status);
    exchange(win, heap, NULL, N);
    MPI_Win_lock_all(0, win);
    expect_class("a put past the end", MPI_Put(heap, 1, MPI_LONG, next, N, 1, MPI_LONG, win), MPI_ERR_RMA_RANGE);
    MPI_Win_unlock_all(win);
    if (MPI_Win_shared_query(win, next, &bytes, &unit, &theirs) == MPI_SUCCESS)
        CHECK(bytes == N * sizeof *heap && theirs[1] == heap[1], "the query gives %ld bytes", (long)bytes);
    MPI_Win_free(&win);
}

/* Each region is fresh, also where the last one was. */
static void regions_come_and_go(void)
{
    MPI_Win win;
    MPI_Aint at[MAX_RANKS];
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = 0; i < 8; i++) {
        size_t bytes = i % 2 ? 40 << 20 : N * sizeof(long);
        long *own = i < 6 ? malloc(bytes) : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        MPI_Win_attach(win, own, bytes);
        MPI_Allgather(&own, 1, MPI_AINT, at, 1, MPI_AINT, MPI_COMM_WORLD);
        exchange(win, own, at, N);
        if (i == 0)
            a_stopped_target_is_reached(win, at[1]);
        MPI_Win_detach(win, own);
        i < 6 ? free(own) : (void)munmap(own, bytes);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_lock_all(0, win);
        int code = MPI_Put(at, 1, MPI_LONG, next, at[next], 1, MPI_LONG, win), unlocked = MPI_Win_unlock_all(win);
        expect_class("a put after the detach", code ? code : unlocked, MPI_ERR_RMA_RANGE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Win_free(&win);
}

static void idle_attachments_are_few(void)
{
    for (long i = 0; i < 24; i++) {
        long *block = malloc(i * 40 << 20 | PAGE);
        exchange_on(block + (i * 40 << 20) / sizeof *block, 8);
        free(block);
    }
    CHECK(!attachments || *attachments <= 16 * (size - 1), "%ld attachments", *attachments);
}

static void on_bus_error(int number) { siglongjmp(back, number); }

static void the_programs_handler_gets_its_faults(void)
{
    volatile char *past_the_end = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0);
    if (!sigsetjmp(back, 1))
        fail("loaded %d", *past_the_end);
}

/* No test of the ends finds that page, and it ends the use of XPMEM. */
static void a_page_in_the_middle_cannot_be_reached(void (*hide)(void *))
{
    static _Alignas(PAGE) long own[N];
    hide(own + N / 2);
    exchange_on(own, N);
}

int main(void)
{
    long on_stack[64];
    attaches = dlsym(RTLD_DEFAULT, "fake_xpmem_attaches"), attachments = dlsym(RTLD_DEFAULT, "fake_xpmem_attachments");
    refuses = dlsym(RTLD_DEFAULT, "fake_xpmem_refuses");
    start();
    signal(SIGBUS, on_bus_error);
    next = (rank + 1) % size;
    if (getenv("HIDES_A_PAGE"))
        a_page_in_the_middle_cannot_be_reached(dlsym(RTLD_DEFAULT, "fake_xpmem_hide"));
    else {
        long *heap = alloc_mem(N * sizeof *heap);
        same("shared memory for MPI_Alloc_mem", 0, ferry_segments(), 0);
        stage = "lazy", attaching_is_lazy_and_is_kept(heap);
        stage = "created", a_created_window(heap);
        stage = "stack", exchange_on(on_stack, 64);
        stage = "regions", regions_come_and_go();
        stage = "idle", idle_attachments_are_few();
        MPI_Free_mem(heap);
    }
    the_programs_handler_gets_its_faults();
    return finish();
}
