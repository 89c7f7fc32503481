// While the ranks work, each one's listener gets garbage, a false greeting and connections that say
// nothing. All are dropped, and the work is right.
// ranks: 2
// needs: tcp
#include "check.h"
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

enum { STRANGERS = 30, ROUNDS = 20 };

static int knock(struct socket_entry *listener)
{
    struct addrinfo *address, hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    getaddrinfo(listener->host, listener->port, &hints, &address);
    int fd = socket(address->ai_family, SOCK_STREAM, 0);
    same("connect", 0, connect(fd, address->ai_addr, address->ai_addrlen), 0);
    freeaddrinfo(address);
    return fd;
}

int main(void)
{
    struct socket_list ferrys;
    char noise[4096] = "10/yrref", answer;
    int strangers[STRANGERS], one = 1;
    start();
    struct window w = open_window(CREATE, sizeof(int), MPI_COMM_WORLD);
    ferry_sockets(&ferrys);
    CHECK(ferrys.count > 0 && ferrys.entries[0].listens, "nothing listens");
    for (int i = 0; i < STRANGERS; i++) {
        const size_t lengths[] = {0, 5, 56, sizeof noise};
        for (size_t k = 8; k < sizeof noise; k++)
            noise[k] = rand();
        strangers[i] = knock(&ferrys.entries[0]);
        send(strangers[i], noise, lengths[i % 4], MSG_NOSIGNAL);
        for (int round = 0; round < ROUNDS; round++) {
            MPI_Win_lock(MPI_LOCK_SHARED, 1 - rank, 0, w.win);
            MPI_Accumulate(&one, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, MPI_SUM, w.win);
            MPI_Win_unlock(1 - rank, w.win);
        }
    }
    for (int i = 0; i < STRANGERS; i++) {
        CHECK(read(strangers[i], &answer, 1) <= 0, "stranger %d got an answer", i);
        close(strangers[i]);
    }
    begin_local(w.win);
    same("sum", 0, *(int *)w.base, STRANGERS * ROUNDS);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
