// Without shared memory, MPI_Alloc_mem gives ordinary memory. A rank that cannot map a peer's block, or
// has too little address space to spare, sends messages. Accumulates stay atomic among the paths.
// ranks: 3
// needs: shm
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <errno.h>
#include <sys/resource.h>
#include <sys/shm.h>

enum { BYTES = 512 << 20, ADDS = 3000, N = 64 };
static int refuses_new, refuses_attach;

int shmget(key_t key, size_t bytes, int flags)
{
    return refuses_new ? errno = ENOSPC, -1 : ((typeof(shmget) *)dlsym(RTLD_NEXT, "shmget"))(key, bytes, flags);
}

void *shmat(int id, const void *address, int flags)
{
    return refuses_attach ? errno = ENOMEM, (void *)-1 : ((typeof(shmat) *)dlsym(RTLD_NEXT, "shmat"))(id, address, flags);
}

/* All ranks add to rank 0's block. */
static void add(const char *name, int is_mapped_by_1, int is_mapped_by_2)
{
    long *own = memset(alloc_mem(rank ? 8 * N : BYTES), 0, 8 * N), ones[N], *seen;
    stage = name;
    for (int i = 0; i < N; i++)
        ones[i] = 1;
    for (int is_dynamic = 0; is_dynamic < 2; is_dynamic++) {
        MPI_Aint at = is_dynamic ? (MPI_Aint)own : 0, bytes;
        MPI_Win win;
        if (is_dynamic)
            MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win), MPI_Win_attach(win, own, 8 * N);
        else
            MPI_Win_create(own, 8 * N, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        MPI_Bcast(&at, 1, MPI_AINT, 0, MPI_COMM_WORLD);
        MPI_Win_shared_query(win, 0, &bytes, &(int){0}, &seen);
        same("is mapped", 0, bytes > 0, !is_dynamic && (int[]){1, is_mapped_by_1, is_mapped_by_2}[rank]);
        MPI_Win_lock_all(0, win);
        for (int i = 0; i < ADDS; i++)
            MPI_Accumulate(ones, N, MPI_LONG, 0, at, N, MPI_LONG, MPI_SUM, win);
        MPI_Win_unlock_all(win);
        MPI_Win_free(&win);
    }
    for (int i = 0; rank == 0 && i < N; i++)
        same("sum", i, own[i], 2 * size * ADDS);
    MPI_Free_mem(own);
}

int main(void)
{
    start();
    add("with shared memory", 1, 1);
    refuses_new = 1;
    add("without segments", 0, 0);
    refuses_new = 0, refuses_attach = rank == 2;
    add("when attaching fails", 1, 0);
    refuses_attach = 0;
    if (rank == 1)
        setrlimit(RLIMIT_AS, &(struct rlimit){address_space() + 2L * BYTES, RLIM_INFINITY});
    add("under an address limit", 0, 1);
    return finish();
}
