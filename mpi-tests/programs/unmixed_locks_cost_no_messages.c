// A program that keeps to exclusive locks sends one message to lock and one to unlock, once its first
// lock is over, in later windows too, and connects only to its target. MPI_Win_lock_all sends nothing.
// ranks: 4
// needs: two hosts
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <sys/socket.h>

enum { ROUNDS = 20 };
static _Atomic long messages;

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    messages += is_in_ferry(__builtin_return_address(0));
    return ((typeof(&sendmsg))dlsym(RTLD_NEXT, "sendmsg"))(fd, message, flags);
}

/* Rank 0's messages for so many epochs with rank 1. */
static long epochs(struct window *w, int is_exclusive, int rounds)
{
    MPI_Barrier(MPI_COMM_WORLD);
    long before = messages;
    for (int round = 0; round < rounds && rank == 0; round++) {
        is_exclusive ? MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w->win) : MPI_Win_lock_all(0, w->win);
        MPI_Put(&size, 1, MPI_INT, 1, w->at[1], 1, MPI_INT, w->win);
        is_exclusive ? MPI_Win_unlock(1, w->win) : MPI_Win_unlock_all(w->win);
    }
    long sent = messages - before;
    MPI_Bcast(&sent, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    return sent;
}

int main(void)
{
    start();
    struct window first = open_window(ALLOCATE, sizeof(int), MPI_COMM_WORLD);
    epochs(&first, 1, 1);
    same("messages for exclusive locks", 0, epochs(&first, 1, ROUNDS), 2 * ROUNDS);
    struct window second = open_window(CREATE, sizeof(int), MPI_COMM_WORLD);
    same("messages in a later window", 0, epochs(&second, 1, ROUNDS), 2 * ROUNDS);
    epochs(&second, 0, 1);
    same("messages for MPI_Win_lock_all and a put", 0, epochs(&second, 0, ROUNDS), ROUNDS);
    same("connections", 0, ferry_connections(), rank < 2);
    close_window(&first, MPI_COMM_WORLD);
    close_window(&second, MPI_COMM_WORLD);
    return finish();
}
