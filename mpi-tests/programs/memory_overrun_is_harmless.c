// The program is wrong: it stores past the end of its windows. Up to 128 bytes change nothing else,
// and more reach no lock.
// beyond the standard
// ranks: 2
#include "check.h"

static const long sizes[] = {0, 8, 1024, 1024, 4096, 4096, 16 << 10, 64 << 10, 64 << 10, 2 << 20};
enum { WINDOWS = sizeof sizes / sizeof *sizes };

static void use_locks(MPI_Win win, long bytes)
{
    char zero = 0;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1 - rank, 0, win);
    MPI_Accumulate(&zero, bytes > 0, MPI_BYTE, 1 - rank, 0, bytes > 0, MPI_BYTE, MPI_BOR, win);
    MPI_Win_unlock(1 - rank, win);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void)
{
    struct window w[WINDOWS];
    start();
    w[0] = open_window(ALLOCATE, 1024, MPI_COMM_WORLD);
    memset(w[0].base, 1, 64 << 10);
    MPI_Barrier(MPI_COMM_WORLD);
    use_locks(w[0].win, 1024);
    memset(w[0].base, 0, 64 << 10);
    close_window(&w[0], MPI_COMM_WORLD);

    for (int i = 0; i < WINDOWS; i++)
        w[i] = open_window(ALLOCATE, sizes[i], MPI_COMM_WORLD);
    for (int i = 0; i < WINDOWS; i++)
        memset((char *)w[i].base + sizes[i], 1, 128);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < WINDOWS; i++) {
        use_locks(w[i].win, sizes[i]);
        CHECK(!memchr(w[i].base, 1, sizes[i]), "window %d has changed", i);
        close_window(&w[i], MPI_COMM_WORLD);
    }
    return finish();
}
