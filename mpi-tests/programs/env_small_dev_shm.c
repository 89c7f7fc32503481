// Large windows of every kind work while /dev/shm is tiny and full. Open MPI's own shared-memory
// transport needs room there, so it is off.
// ranks: 4
// with: btl=self,tcp
// needs: two hosts
#include "check.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <unistd.h>

enum { BYTES = 8 << 20 };

static void fill_dev_shm(void)
{
    static const char page[4096];
    int file = open("/dev/shm/filler", O_WRONLY | O_CREAT | O_APPEND, 0600);
    same("remount", 0, mount(NULL, "/dev/shm", NULL, MS_REMOUNT, "size=64k"), 0);
    for (int pages = 0; pages < 100 && write(file, page, sizeof page) > 0; pages++) {
    }
    CHECK(write(file, page, 1) < 0 && errno == ENOSPC, "/dev/shm is not full");
    close(file);
}

static void put_to_next(MPI_Win win, const char *own, MPI_Aint there, int next)
{
    static char data[BYTES];
    memset(data, 7, BYTES);
    MPI_Win_fence(0, win);
    MPI_Put(data, BYTES, MPI_CHAR, next, there, BYTES, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    CHECK(memcmp(own, data, BYTES) == 0, "the window differs from what was put");
}

static void run(int flavor)
{
    struct window w = open_window(flavor, BYTES, MPI_COMM_WORLD);
    for (int step = 1; step <= 2; step++) { /* to the other host, and within this one */
        memset(w.base, 0, BYTES);
        put_to_next(w.win, w.base, w.at[(rank + step) % size], (rank + step) % size);
    }
    close_window(&w, MPI_COMM_WORLD);
}

static void run_shared(void)
{
    MPI_Comm host;
    MPI_Win win;
    char *base;
    stage = "shared";
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
    MPI_Win_allocate_shared(BYTES, 1, MPI_INFO_NULL, host, &base, &win);
    memset(base, 0, BYTES);
    put_to_next(win, base, 0, 1 - rank / 2);
    MPI_Win_free(&win);
    MPI_Comm_free(&host);
}

int main(void)
{
    if (!getenv("TWO_HOSTS_STAGE")) {
        fprintf(stderr, "this shrinks /dev/shm, so it runs only on the hosts of scripts/two-hosts\n");
        return 2;
    }
    fill_dev_shm();
    start();
    for_each_flavor(FLAVORS, run);
    run_shared();
    return finish();
}
