// A rank that is stopped in the middle of its gets or its puts, as by a debugger, keeps no third rank
// from the same target, whether that polls or computes. Its own operations finish afterwards.
// ranks: 3
// needs: shm
// with: osc_ferry_single_copy=0
#include "check.h"
#include <signal.h>
#include <unistd.h>

enum { PIECES = 1000, BYTES = 2000, STOPS = 25 };
static char table[PIECES + 1][BYTES], copy[PIECES][BYTES];
static MPI_Win win;

static void stream(int is_get, MPI_Request *end)
{
    for (int is_over = 0; !is_over; MPI_Test(end, &is_over, MPI_STATUS_IGNORE)) {
        for (int i = 0; i < PIECES; i++) {
            memset(copy[i], is_get ? 0 : i, BYTES);
            if (is_get)
                MPI_Get(copy[i], BYTES, MPI_CHAR, 0, i * BYTES, BYTES, MPI_CHAR, win);
            else
                MPI_Put(copy[i], BYTES, MPI_CHAR, 0, i * BYTES, BYTES, MPI_CHAR, win);
        }
        MPI_Win_flush(0, win);
        for (int i = 0; i < PIECES; i++)
            same("last byte", i, copy[i][BYTES - 1], (char)i);
    }
}

/* More than a ring's worth each time. If it is blocked, the job times out. */
static void stop_and_pass(int streamer)
{
    for (int stop = 0; stop < STOPS; stop++) {
        usleep(2000 + 70 * stop);
        kill(streamer, SIGSTOP);
        nap_ms(2);
        for (int i = 0; i < 300; i++)
            MPI_Put(copy[0], BYTES, MPI_CHAR, 0, PIECES * BYTES, BYTES, MPI_CHAR, win);
        MPI_Win_flush(0, win);
        kill(streamer, SIGCONT);
    }
}

int main(void)
{
    int streamer = getpid();
    start();
    MPI_Win_create(table, sizeof table, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Bcast(&streamer, 1, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, win);
    for (int round = 0; round < 4; round++) {
        MPI_Request end;
        if (rank == 2)
            stop_and_pass(streamer);
        MPI_Ibarrier(MPI_COMM_WORLD, &end);
        if (rank == 1)
            stream(round % 2, &end);
        for (int is_over = round < 2; rank == 0 && !is_over; nap_ms(20))
            MPI_Test(&end, &is_over, MPI_STATUS_IGNORE);
        MPI_Wait(&end, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return finish();
}
