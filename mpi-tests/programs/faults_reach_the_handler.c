// A fault on window memory or on a result buffer reaches the program's SIGSEGV handler, whichever thread
// meets it and however long the operation. Open MPI's prints a backtrace; this one mends the page.
// beyond the standard
// ranks: 2
// needs: no verbs
// needs: no ofi
#include "check.h"
#include <signal.h>
#include <sys/mman.h>

enum { PAGE = 4096, BYTES = 1 << 20 };
static char *memory, *buffer;
static volatile sig_atomic_t faults;

static void mend(int number, siginfo_t *fault, void *context)
{
    char *page = (char *)((uintptr_t)fault->si_addr & -PAGE);
    (void)context;
    if ((page < memory || page >= memory + 2 * BYTES) || mprotect(page, PAGE, PROT_READ | PROT_WRITE))
        signal(number, SIG_DFL);
    faults++;
}

/* Rank 0 moves the first bytes while rank 1 makes no MPI call. `victim` has protected the last page. */
static void move(MPI_Win win, int is_put, int bytes, int victim, char value)
{
    char *own = rank == 0 ? buffer : memory;
    memset(own, (rank == 0) == is_put ? value : 0, bytes);
    faults = 0;
    if (rank == victim)
        mprotect(own + (bytes - 1) / PAGE * PAGE, PAGE, PROT_NONE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        nap_ms(20);
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
        is_put ? MPI_Put(buffer, bytes, MPI_CHAR, 1, 0, bytes, MPI_CHAR, win) : MPI_Get(buffer, bytes, MPI_CHAR, 1, 0, bytes, MPI_CHAR, win);
        MPI_Win_unlock(1, win);
    }
    for (int waited = 0; rank == victim && !faults && waited < 10000; waited++)
        nap_ms(1);
    MPI_Barrier(MPI_COMM_WORLD);
    same("faults with so many bytes", bytes, faults, rank == victim);
    for (int i = 0; i < bytes; i++)
        same("byte", i, own[i], value);
}

int main(void)
{
    MPI_Win win;
    char value = 0;
    start();
    memory = mmap(NULL, 2 * BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    buffer = memory + BYTES;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = mend, .sa_flags = SA_SIGINFO}, NULL);
    MPI_Win_create(memory, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    for (int bytes = 1; bytes <= BYTES; bytes *= 1024) {
        move(win, 1, bytes, 1, ++value);
        move(win, 0, bytes, 1, ++value);
        move(win, 0, bytes, 0, ++value);
    }
    MPI_Win_free(&win);
    return finish();
}
