// A created or dynamic window on shared memory is reached by loads and stores: operations on it finish
// while their target is stopped. That memory is all or a part of a block from MPI_Alloc_mem, or of an
// allocated or shared window. Rank 2 gives malloc's memory to the same windows.
// ranks: 3
// with: osc_ferry_single_copy=0
// needs: shm
#include "check.h"
#include <signal.h>
#include <unistd.h>

enum { N = 1000 };
static MPI_Datatype every_other;

static void operate(MPI_Win win, int target, MPI_Aint at)
{
    long data[N], one = 1, old, back[N];
    for (int i = 0; i < N; i++)
        data[i] = i;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    MPI_Put(data, N, MPI_LONG, target, at, N, MPI_LONG, win);
    MPI_Win_flush(target, win);
    MPI_Accumulate(data, N / 2, MPI_LONG, target, at, 1, every_other, MPI_SUM, win);
    MPI_Fetch_and_op(&one, &old, MPI_LONG, target, at + 8, MPI_SUM, win);
    MPI_Win_flush(target, win);
    MPI_Get(back, N, MPI_LONG, target, at, N, MPI_LONG, win);
    MPI_Win_unlock(target, win);
    same("fetched", target, old, 1);
    same("last", target, back[N - 1], N - 1);
}

static void try_memory(const char *name, long *shared)
{
    static long private[N];
    long *own = rank == 2 ? private : shared, pid = getpid();
    stage = name;
    MPI_Bcast(&pid, 1, MPI_LONG, 1, MPI_COMM_WORLD);
    for (int is_dynamic = 0; is_dynamic < 2; is_dynamic++) {
        MPI_Aint first = is_dynamic ? (MPI_Aint)own : 0, at[3], bytes;
        MPI_Win win;
        long *seen;
        if (is_dynamic)
            MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_Win_attach(win, own, sizeof private);
        else
            MPI_Win_create(own, sizeof private, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Allgather(&first, 1, MPI_AINT, at, 1, MPI_AINT, MPI_COMM_WORLD);
        if (rank == 0) {
            kill(pid, SIGSTOP);
            nap_ms(20);
            operate(win, 1, at[1]);
            kill(pid, SIGCONT);
            operate(win, 2, at[2]);
        }
        MPI_Win_fence(0, win);
        for (int i = 0; rank > 0 && i < N; i++)
            same("element", i, own[i], i + (i % 2 ? i == 1 : i / 2));
        for (int owner = 1; owner < 3 && !is_dynamic; owner++) {
            MPI_Win_shared_query(win, owner, &bytes, &(int){0}, &seen);
            same("queried size", owner, bytes, owner == 1 || rank == 2 ? sizeof private : 0);
            CHECK(!bytes || seen[N - 2] == N - 2 + (N - 2) / 2, "the queried address has other data");
        }
        MPI_Win_free(&win);
    }
}

int main(void)
{
    MPI_Win other;
    long *base;
    start();
    MPI_Type_vector(N / 2, 1, 2, MPI_LONG, &every_other);
    MPI_Type_commit(&every_other);
    try_memory("a short block", base = alloc_mem(8 * N));
    MPI_Free_mem(base);
    try_memory("a part of a long block", (base = alloc_mem(70 << 20)) + (8 << 20) + 1);
    MPI_Free_mem(base);
    MPI_Win_allocate(16 * N, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &other);
    try_memory("an allocated window", base + N);
    MPI_Win_free(&other);
    MPI_Win_allocate_shared(8 * N, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &other);
    try_memory("a shared window, which rank 0 has allocated", base);
    MPI_Win_free(&other);
    MPI_Type_free(&every_other);
    return finish();
}
