// Most of a long put is sent straight from its buffer, and of a long get from the window, and
// they are right however the stream is cut. No connection is paced by BBR.
// ranks: 2
// needs: tcp
#include "check.h"
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { N = 1 << 20, MARGIN = 64 };
static char data[N], *_Atomic place;
static _Atomic long bytes_in_place;

ssize_t recv(int fd, void *room, size_t bytes, int flags)
{
    static _Thread_local unsigned seed;
    size_t most = 1 + rand_r(&seed) % 50000;
    int is_cut = is_in_ferry(__builtin_return_address(0)) && most < bytes;
    return recvfrom(fd, room, is_cut ? most : bytes, flags, NULL, NULL);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    for (size_t i = 0; i < message->msg_iovlen; i++)
        if ((uintptr_t)message->msg_iov[i].iov_base - (uintptr_t)place < N + 2 * MARGIN)
            bytes_in_place += message->msg_iov[i].iov_len;
    return syscall(SYS_sendmsg, fd, message, flags);
}

ssize_t vmsplice(int fd, const struct iovec *parts, size_t count, unsigned flags)
{
    ssize_t taken = syscall(SYS_vmsplice, fd, parts, count, flags);
    if (taken > 0 && (uintptr_t)parts->iov_base - (uintptr_t)place < N + 2 * MARGIN)
        bytes_in_place += taken;
    return taken;
}

/* Rank 0 moves `bytes` to the odd offset `at` of the receiver's window. */
static void move(struct window *w, int is_put, int bytes, int at)
{
    int is_receiver = rank == is_put;
    stage = is_put ? "put" : "get";
    place = w->base;
    bytes_in_place = 0;
    memset(place, 0, N + 2 * MARGIN);
    if (!is_receiver)
        memcpy(place, data, bytes);
    MPI_Win_fence(0, w->win);
    if (rank == 0 && is_put)
        MPI_Put(place, bytes, MPI_BYTE, 1, w->at[1] + at, bytes, MPI_BYTE, w->win);
    else if (rank == 0)
        MPI_Get(place + at, bytes, MPI_BYTE, 1, w->at[1], bytes, MPI_BYTE, w->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
    for (int i = 0; is_receiver && i < N + 2 * MARGIN; i++)
        same("byte", i, place[i], i >= at && i < at + bytes ? data[i - at] : 0);
    CHECK(is_receiver || bytes < N / 2 || bytes_in_place > bytes / 2, "%ld of %d bytes in place", bytes_in_place, bytes);
}

static void run(int flavor)
{
    struct window w = open_window(flavor, N + 2 * MARGIN, MPI_COMM_WORLD);
    for (int k = 0; k < 8; k++)
        move(&w, k % 2, (int[]){N, N - 3, 100000, 30001}[k / 2], MARGIN - 1 - 2 * k);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    struct socket_list sockets;
    for (int i = 0; i < N; i++)
        data[i] = 1 + i % 251;
    start();
    for_each_flavor(FLAVORS, run);
    ferry_sockets(&sockets);
    for (int i = 0; i < sockets.count; i++) {
        char name[16] = "";
        getsockopt(sockets.entries[i].fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name});
        CHECK(sockets.entries[i].listens || strncmp(name, "bbr", 3), "a connection uses %s", name);
    }
    return finish();
}
