// Ranks that wait for a lock on another host leave its target alone, whoever holds it: the target, a rank of its
// host, or one of another.
// ranks: 6
// needs: tcp
#include "check.h"
#include <linux/tcp.h>
#include <netinet/in.h>

enum { MOST_SEGMENTS = 100 };

static long segments_received(void)
{
    struct socket_list ferrys;
    long total = 0;
    ferry_sockets(&ferrys);
    for (int i = 0; i < ferrys.count; i++) {
        struct tcp_info info = {0};
        getsockopt(ferrys.entries[i].fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
        total += info.tcpi_data_segs_in;
    }
    return total;
}

static void add_and_unlock(MPI_Win win)
{
    int value;
    MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    MPI_Win_flush(0, win);
    value++;
    MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
    MPI_Win_unlock(0, win);
}

int main(void)
{
    start();
    struct window w = open_window(CREATE, sizeof(int), MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
    add_and_unlock(w.win);
    for (int holder = 0; holder < 3; holder++) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == holder)
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        long before = segments_received();
        MPI_Barrier(MPI_COMM_WORLD);
        rank == holder ? nap_ms(500) : (void)MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        add_and_unlock(w.win);
        MPI_Barrier(MPI_COMM_WORLD);
        long segments = segments_received() - before;
        CHECK(segments < MOST_SEGMENTS, "%ld segments while rank %d held the lock", segments, holder);
    }
    begin_local(w.win);
    same("the sum", 0, *(int *)w.base, rank == 0 ? 4 * size : 0);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
