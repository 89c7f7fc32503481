// Uses a window, and prints the sockets that came with it.
#include "check.h"

int main(void)
{
    struct socket_list ferrys;
    start();
    struct window w = open_window(ALLOCATE, sizeof(int), MPI_COMM_WORLD);
    MPI_Win_fence(0, w.win);
    MPI_Put(&size, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    same("value", 0, *(int *)w.base, size);
    ferry_sockets(&ferrys);
    for (int i = 0; i < ferrys.count; i++) {
        struct socket_entry *s = &ferrys.entries[i];
        printf("rank %d %s %s %s\n", rank, s->listens ? "listens on" : "is connected to", s->host, s->port);
        fflush(stdout);
    }
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
