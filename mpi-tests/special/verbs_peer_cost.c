// On one host with an imitated mlx5: what a connected peer costs, and what its traffic registers.
#include "check.h"
#include <glob.h>
#include <signal.h>
#include <unistd.h>

enum { PIECE = 100 << 10, WINDOW = MAX_RANKS * PIECE };
static char data[PIECE];
static struct window w;

static long descriptors(void)
{
    glob_t links;
    glob("/proc/self/fd/*", 0, NULL, &links);
    long count = links.gl_pathc;
    globfree(&links);
    return count;
}

static void put_to_all(int bytes)
{
    for (int target = 0; target < size; target++)
        MPI_Put(data, bytes, MPI_BYTE, target, rank * PIECE, bytes, MPI_BYTE, w.win);
}

/* While the last ranks are stopped, the first has begun to connect to every one of them. */
static void connect_side_by_side(void)
{
    int process = getpid(), processes[MAX_RANKS];
    MPI_Allgather(&process, 1, MPI_INT, processes, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    if (rank == 0) {
        for (int other = size / 2; other < size; other++)
            kill(processes[other], SIGSTOP);
        for (int target = size / 2; target < size; target++) {
            MPI_Put(data, target % 2 ? PIECE : 8, MPI_BYTE, target, 0, target % 2 ? PIECE : 8, MPI_BYTE, w.win);
            MPI_Win_flush_local(target, w.win);
        }
        same("dials", 0, device_count("dials"), size - size / 2);
        for (int other = size / 2; other < size; other++)
            kill(processes[other], SIGCONT);
    }
    MPI_Win_unlock_all(w.win);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void exchange(void)
{
    static char back[MAX_RANKS][PIECE];
    for (int bytes = 8; bytes <= PIECE; bytes = bytes * 113 - 4) {
        memset(data, rank + bytes, bytes);
        put_to_all(bytes);
        MPI_Win_fence(0, w.win);
        for (int target = 0; target < size; target++)
            MPI_Get(back[target], bytes, MPI_BYTE, target, rank * PIECE, bytes, MPI_BYTE, w.win);
        MPI_Win_fence(0, w.win);
        for (int target = 0; target < size; target++)
            same("difference", target, memcmp(back[target], data, bytes), 0);
    }
}

int main(void)
{
    start();
    w = open_window(ALLOCATE, WINDOW, MPI_COMM_WORLD);
    long open = descriptors(), pinned = pinned_bytes();
    connect_side_by_side();
    MPI_Win_fence(0, w.win);
    exchange();
    reset_work_counts();
    exchange();
    same("registrations in the steady state", 0, verbs.registrations, 0);
    /* A pair that lost to a crossing one is destroyed a moment later. */
    for (int tries = 0; verbs.queue_pairs >= size && tries < 1000; tries++)
        nap_ms(10);
    same("queue pairs", 0, verbs.queue_pairs, size - 1);
    same("descriptors", 0, descriptors(), open);
    same("on-demand registrations", 0, device_count("on demand"), getenv("OMPI_MCA_osc_ferry_verbs_on_demand") != NULL);
    long each = (pinned_bytes() - pinned - verbs.remote_bytes) / (size - 1);
    CHECK(each >= 32 << 10 && each <= 48 << 10, "%ld bytes pinned for each peer", each);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
