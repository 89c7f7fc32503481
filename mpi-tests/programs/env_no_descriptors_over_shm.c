// On one host, windows work in a process that cannot open a single file.
// ranks: 2
// needs: shm
#include "check.h"
#include <fcntl.h>
#include <sys/resource.h>

enum { N = 1 << 18, LARGE = 80 << 20 }; /* for that size, ferry looks up the available memory */

static void run(int flavor)
{
    static int data[N];
    struct window w = open_window(flavor, LARGE, MPI_COMM_WORLD);
    for (int i = 0; i < N; i++)
        data[i] = i + flavor;
    MPI_Win_fence(0, w.win);
    MPI_Put(data, N, MPI_INT, 1 - rank, w.at[1 - rank], N, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    CHECK(memcmp(w.base, data, sizeof data) == 0, "the window differs from what was put");
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    struct rlimit usual;
    start();
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max});
    same("open", 0, open("/dev/null", O_RDONLY), -1);
    for_each_flavor(FLAVORS, run);
    setrlimit(RLIMIT_NOFILE, &usual);
    return finish();
}
