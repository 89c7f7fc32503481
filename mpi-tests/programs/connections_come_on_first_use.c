// No socket is opened until a window spans hosts, and no connection until a rank is accessed, even
// under MPI_Win_lock_all. A second window shares it. An idle network costs its helper no turn.
// Shared windows cannot span hosts.
// ranks: 4
// needs: two hosts
// prints: the ranks of a shared window are on 2 hosts
#include "check.h"

static void expect_sockets(const char *when, int listens, int connections)
{
    struct socket_list ferrys;
    int counts[2] = {0};
    MPI_Barrier(MPI_COMM_WORLD);
    ferry_sockets(&ferrys);
    for (int i = 0; i < ferrys.count; i++)
        counts[ferrys.entries[i].listens]++;
    stage = when;
    same("listens", 0, counts[1] > 0, listens);
    same("connections", 0, counts[0], connections);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void)
{
    MPI_Comm host;
    MPI_Win shared;
    void *base;
    start();
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    struct window local = open_window(CREATE, 4, host);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    expect_class("shared", MPI_Win_allocate_shared(4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &shared), MPI_ERR_RMA_SHARED);
    expect_sockets("window on one host", 0, 0);

    struct window w[2] = {open_window(ALLOCATE, 4, MPI_COMM_WORLD), open_window(DYNAMIC, 4, MPI_COMM_WORLD)};
    for (int i = 0; i < 2; i++)
        MPI_Win_lock_all(0, w[i].win);
    expect_sockets("windows across hosts", 1, 0);
    for (int i = 0; i < 2; i++) {
        if (rank == 0)
            MPI_Put(&size, 1, MPI_INT, 1, w[i].at[1], 1, MPI_INT, w[i].win);
        MPI_Win_unlock_all(w[i].win);
        expect_sockets("one pair has talked", 1, rank < 2);
    }
    nap_ms(500);
    long turns = ferry_thread_turns();
    nap_ms(300);
    same("turns of the idle helpers", 0, ferry_thread_turns(), turns);
    for (int i = 0; i < 2; i++)
        close_window(&w[i], MPI_COMM_WORLD);
    close_window(&local, host);
    return finish();
}
