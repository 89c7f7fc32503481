// After a warm-up, up to 300 create/use/free cycles add no file descriptors or mappings and
// under 256 bytes of heap per cycle (plus 32 KiB of slack). Needs Linux and glibc 2.33.
// beyond the standard
// ranks: 2
// also: osc_ferry_alloc_mem=1
#include "check.h"
#include <dirent.h>
#include <malloc.h>

struct usage { long fds, maps, heap; };

static struct usage usage(void)
{
    struct usage u = {0};
    DIR *dir = opendir("/proc/self/fd");
    FILE *maps = fopen("/proc/self/maps", "r");
    while (readdir(dir))
        u.fds++;
    for (int c; (c = getc(maps)) != EOF;)
        u.maps += c == '\n';
    closedir(dir);
    fclose(maps);
    struct mallinfo2 m = mallinfo2();
    u.heap = m.uordblks + m.hblkhd;
    return u;
}

static int churn(int flavor, int most, double seconds)
{
    double until = MPI_Wtime() + seconds;
    int done = 0;
    for (int go = 1; go && done < most; done++) {
        struct window w = open_window(flavor, 8192, MPI_COMM_WORLD);
        MPI_Win_fence(0, w.win);
        MPI_Put(&done, 1, MPI_INT, 1 - rank, w.at[1 - rank], 1, MPI_INT, w.win);
        MPI_Win_fence(0, w.win);
        same("value in cycle", done, *(int *)w.base, done);
        close_window(&w, MPI_COMM_WORLD);
        go = MPI_Wtime() < until;
        MPI_Bcast(&go, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    return done;
}

static void run(int flavor)
{
    churn(flavor, 50, 0.2);
    struct usage a = usage();
    int n = churn(flavor, 300, 0.5);
    struct usage b = usage();
    CHECK(b.fds - a.fds <= 2, "%ld more descriptors after %d cycles", b.fds - a.fds, n);
    CHECK(b.maps - a.maps <= 8, "%ld more mappings after %d cycles", b.maps - a.maps, n);
    CHECK(b.heap - a.heap <= 32768 + 256L * n, "%ld more heap bytes after %d cycles", b.heap - a.heap, n);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
