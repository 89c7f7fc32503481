// Allocated and shared windows start as zeros, whatever earlier ones held, and one of over 16 KiB
// starts with no page in place, so that the first thread to touch a page decides its NUMA node.
// ranks: 3
#include "check.h"
#include <sys/mman.h>
#include <unistd.h>

static long resident_pages(char *base, long bytes)
{
    static unsigned char pages[1 << 16];
    long page = sysconf(_SC_PAGESIZE), skew = (uintptr_t)base % page, count = 0;
    same("mincore", bytes, mincore(base - skew, bytes + skew, pages), 0);
    for (long i = 0; i < (bytes + skew + page - 1) / page; i++)
        count += pages[i] & 1;
    return count;
}

static void run(const char *name, typeof(MPI_Win_allocate) allocate, MPI_Info info, MPI_Comm comm)
{
    static const long sizes[] = {16, 16, 4096, 1000, 16 << 10, (16 << 10) + 1, 300000, 8 << 20, 8 << 20, 3 << 20, 16, 40 << 20};
    stage = name;
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        char *base;
        long bytes = sizes[i], dirty = 0;
        MPI_Win win;
        allocate(bytes, 1, info, comm, &base, &win);
        if (bytes > 16 << 10)
            same("resident pages of a window of", bytes, resident_pages(base, bytes), 0);
        MPI_Barrier(comm);
        for (long at = 0; at < bytes; at++)
            dirty += base[at] != 0;
        same("dirty bytes in a window of", bytes, dirty, 0);
        memset(base, 0xff, bytes);
        if (i % 2) /* The kernel refuses to free locked pages. */
            mlock(base, 1);
        MPI_Win_free(&win);
    }
}

int main(void)
{
    MPI_Comm host;
    MPI_Info apart;
    start();
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Info_create(&apart);
    MPI_Info_set(apart, "alloc_shared_noncontig", "true");
    run("allocated", MPI_Win_allocate, MPI_INFO_NULL, MPI_COMM_WORLD);
    run("alone", MPI_Win_allocate, MPI_INFO_NULL, MPI_COMM_SELF);
    run("shared", MPI_Win_allocate_shared, MPI_INFO_NULL, host);
    run("shared apart", MPI_Win_allocate_shared, apart, host);
    return finish();
}
