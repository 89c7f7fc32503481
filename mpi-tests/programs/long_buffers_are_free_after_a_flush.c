// TCP sends the pages of a long transfer without a copy. A put's buffer may change all the same once the put is
// complete at the origin, and a get does not see the put that follows it.
// ranks: 2
// needs: tcp
#include "check.h"
#include <sys/socket.h>
#include <unistd.h>

enum { N = 256 << 10, WAYS = 3 };
static char buffer[N];

/* The pages wait in the socket meanwhile. */
ssize_t recv(int fd, void *room, size_t bytes, int flags)
{
    if (is_in_ferry(__builtin_return_address(0)))
        nap_ms(2);
    return recvfrom(fd, room, bytes, flags, NULL, NULL);
}

static void put_and_reuse(MPI_Win win, int way)
{
    MPI_Request request;
    memset(buffer, way + 1, N);
    if (way == 0) {
        MPI_Rput(buffer, N, MPI_BYTE, 1, 0, N, MPI_BYTE, win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Put(buffer, N, MPI_BYTE, 1, 0, N, MPI_BYTE, win);
        way == 1 ? MPI_Win_flush_local(1, win) : MPI_Win_flush_local_all(win);
    }
    memset(buffer, 0, N);
}

int main(void)
{
    char mark = -1;
    start();
    struct window w = open_window(CREATE, N, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; rank == 0 && i < 4 * WAYS; i++) {
        put_and_reuse(w.win, i % WAYS);
        MPI_Win_flush(1, w.win);
        MPI_Get(buffer, N, MPI_BYTE, 1, 0, N, MPI_BYTE, w.win);
        MPI_Put(&mark, 1, MPI_BYTE, 1, N - 1, 1, MPI_BYTE, w.win);
        MPI_Win_flush(1, w.win);
        for (int at = 0; at < N; at++)
            same("byte", at, buffer[at], i % WAYS + 1);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
