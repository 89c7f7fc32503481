// A target that is idle inside MPI copies a part of a long put or get, and exactly the right bytes move.
// The offers that a computing target has ignored do nothing later, and block no message.
// ranks: 2
// needs: shm
// needs: two cores
// also: osc_ferry_alloc_mem=1
#define _GNU_SOURCE
#include "check.h"
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { N = 5 << 20, MARGIN = 64, IGNORED = 20000, ROUNDS = 5000, PAGE = 64 << 10 };
static _Alignas(PAGE) char buffer[N + 2 * MARGIN];
static _Atomic long long_copies[2]; /* reads, writes */
static volatile sig_atomic_t is_trapped;

/* A fast core copies every chunk before the target has seen the offer, so the origin pauses in its first. */
static void pause_origin(int signal_number)
{
    signal(signal_number, SIG_DFL);
    mprotect(buffer, 1, PROT_READ | PROT_WRITE);
    is_trapped = 0;
    usleep(100);
}

static void trap_first_page(void)
{
    is_trapped = 1;
    signal(SIGSEGV, pause_origin);
    mprotect(buffer, 1, PROT_NONE);
}

#define COUNT(call, index)                                                                                        \
    ssize_t call(pid_t pid, const struct iovec *own, unsigned long n, const struct iovec *other, unsigned long m, \
                 unsigned long flags)                                                                             \
    {                                                                                                             \
        long_copies[index] += is_in_ferry(__builtin_return_address(0)) && own->iov_len > 1000;                    \
        if (is_trapped)                                                                                           \
            pause_origin(SIGSEGV);                                                                                \
        return syscall(SYS_##call, pid, own, n, other, m, flags);                                                 \
    }
COUNT(process_vm_readv, 0)
COUNT(process_vm_writev, 1)

/* Rank 0 moves `bytes` between odd addresses. Returns whether rank 1 has helped. */
static int move(struct window *w, int is_put, int bytes, int round)
{
    char *own = rank ? w->base : buffer;
    int is_receiver = rank == is_put, at = MARGIN - 1 - 2 * rank, has_helped, wrong = 0;
    begin_local(w->win);
    memset(own, 0, bytes + 2 * MARGIN);
    for (int i = 0; !is_receiver && i < bytes + MARGIN; i++)
        own[at + i] = 1 + (i + round) % 251;
    long_copies[!is_put] = 0;
    end_local(w->win);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w->win);
        if (bytes > PAGE)
            trap_first_page();
        if (is_put)
            MPI_Put(own + at, bytes, MPI_BYTE, 1, w->at[1] + at - 2, bytes, MPI_BYTE, w->win);
        else
            MPI_Get(own + at, bytes, MPI_BYTE, 1, w->at[1] + at - 2, bytes, MPI_BYTE, w->win);
        MPI_Win_unlock(1, w->win);
    }
    begin_local(w->win);
    for (int i = -at; is_receiver && i < bytes + MARGIN; i++)
        wrong += own[at + i] != (char)(i >= 0 && i < bytes ? 1 + (i + round) % 251 : 0);
    same(is_put ? "wrong bytes in a put of" : "wrong bytes in a get of", bytes, wrong, 0);
    has_helped = long_copies[!is_put] > 0;
    end_local(w->win);
    MPI_Bcast(&has_helped, 1, MPI_INT, 1, MPI_COMM_WORLD);
    return has_helped;
}

static void share(int flavor)
{
    struct window w = open_window(flavor, sizeof buffer, MPI_COMM_WORLD);
    for (int k = 0; k < 6; k++) {
        /* On a busy machine the target does not always run at the right moment. */
        int round = 0, bytes = (int[]){(256 << 10) + 1, 1000003, N - 1}[k / 2];
        while (!move(&w, k % 2, bytes, round) && ++round < ROUNDS) {
        }
        CHECK(round < ROUNDS, "the target never helps with %d bytes", bytes);
    }
    close_window(&w, MPI_COMM_WORLD);
}

static void ignore_offers(void)
{
    enum { BYTES = 256 << 10 };
    struct window w = open_window(ALLOCATE, BYTES + 1, MPI_COMM_WORLD);
    stage = "ignored offers";
    if (rank == 0) {
        memset(buffer, 7, BYTES);
        MPI_Win_lock_all(0, w.win);
        for (int i = 0; i < IGNORED; i++) {
            MPI_Put(buffer, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, w.win);
            MPI_Win_flush(1, w.win);
        }
        memset(buffer, 9, BYTES);
        MPI_Put(buffer, 1, MPI_BYTE, 1, BYTES, 1, MPI_BYTE, w.win);
        MPI_Win_unlock_all(w.win);
    }
    while (rank == 1 && !((volatile char *)w.base)[BYTES])
        nap_ms(1);
    struct window other = open_window(CREATE, sizeof buffer, MPI_COMM_WORLD);
    move(&other, 1, 100, 0);
    close_window(&other, MPI_COMM_WORLD);
    for (int i = 0; rank == 1 && i < BYTES; i++)
        same("byte", i, ((char *)w.base)[i], 7);
    close_window(&w, MPI_COMM_WORLD);
}

/* A busy machine may run both ranks on one core, where they never work at once. */
static void take_own_core(void)
{
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && seen++ != rank)
            CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

int main(void)
{
    start();
    ignore_offers();
    take_own_core();
    for_each_flavor(FLAVORS, share);
    return finish();
}
