// MPI_Win_shared_query gives the memory of each rank that loads and stores reach, and a size of zero
// for the others. MPI_PROC_NULL stands for the first rank with such memory.
// beyond the standard
// ranks: 4
// also: osc_ferry_alloc_mem=1
#include "check.h"

static long bytes_of(int owner) { return owner ? 8 + 64 * owner : 0; }

static void run(int flavor)
{
    struct window w = open_window(flavor, flavor == DYNAMIC ? 256 : bytes_of(rank), MPI_COMM_WORLD);
    const char *transports = hint_of(w.win, "ferry_transports");
    MPI_Aint bytes, first_bytes = 0;
    char *base;
    int unit;
    memset(w.base, rank, bytes_of(rank));
    MPI_Win_fence(0, w.win);
    for (int owner = 0; owner < size; owner++) {
        int is_near = strcmp(transports, "shm") == 0 || (strstr(transports, "shm") && owner % 2 == rank % 2);
        int is_reached = flavor != DYNAMIC && (owner == rank || ((flavor == ALLOCATE || uses_alloc_mem()) && is_near));
        MPI_Win_shared_query(w.win, owner, &bytes, &unit, &base);
        same("size", owner, bytes, is_reached ? bytes_of(owner) : 0);
        same("unit", owner, unit, 1);
        CHECK(owner != rank || !bytes || base == w.base, "the own address differs");
        for (long i = 0; i < bytes; i++)
            same("byte", i, base[i], owner);
        first_bytes = first_bytes ? first_bytes : bytes;
    }
    MPI_Win_shared_query(w.win, MPI_PROC_NULL, &bytes, &unit, &base);
    same("size for MPI_PROC_NULL", 0, bytes, first_bytes);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
