// usage: waits KIND [NAME]
// Plants one kind of wait on four ranks, and marks its line with "! KIND". Rank 3 is the cause, and has
// another number in the window.
#include "check.h"
#include <signal.h>
#include <unistd.h>

#define IS(name) (strcmp(argv[1], name) == 0)
#define BARRIER() MPI_Barrier(MPI_COMM_WORLD)
enum { CAUSE = 3, IN_WINDOW = 1, TRIPS = 20000 };

static void be_late(int is_planted)
{
    BARRIER();
    nap_ms(is_planted && rank == CAUSE ? 1000 : 0);
}

/* Its helper thread stops with it. */
static void stop_a_while(void)
{
    char command[64];
    sprintf(command, "(kill -STOP %1$d; sleep 1.2; kill -CONT %1$d) &", getpid());
    BARRIER();
    CHECK(rank != CAUSE || system(command) == 0, "no shell");
    nap_ms(200);
}

int main(int argc, char **argv)
{
    static long memory[4], value;
    MPI_Comm comm;
    MPI_Win win;
    MPI_Request request;
    start();
    MPI_Comm_split(MPI_COMM_WORLD, 0, (rank + 2) % 4, &comm);
    MPI_Group first = only_rank(0), others;
    MPI_Comm_group(MPI_COMM_WORLD, &others), MPI_Group_excl(others, 1, (int[]){0}, &others);
    be_late(IS("create"));
    /* The report proves that ferry has served it, and check.c would add a line of its own. */
    PMPI_Win_create(memory, sizeof memory, 8, MPI_INFO_NULL, comm, &win); // ! create
    MPI_Win_set_name(win, argc > 2 ? argv[2] : "grid");
    if (IS("fence")) {
        MPI_Win_fence(0, win);
        be_late(1);
        MPI_Win_fence(0, win); // ! fence
    } else if (IS("fences")) {
        for (int turn = 0; turn < 600; turn++) {
            nap_ms(rank == CAUSE ? 3 : 0);
            MPI_Win_fence(0, win); // ! fences
        }
    } else if (IS("lock") || IS("lock_all")) {
        /* Rank 1 has held it for longer, while nobody wanted it. */
        if (rank == 1 && IS("lock"))
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win), nap_ms(1200), MPI_Win_unlock(0, win);
        BARRIER();
        if (rank == CAUSE)
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win); // ! holder
        be_late(1);
        if (rank != CAUSE && IS("lock"))
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win); // ! lock
        else if (rank != CAUSE)
            MPI_Win_lock_all(0, win); // ! lock_all
        rank == CAUSE || IS("lock") ? MPI_Win_unlock(0, win) : MPI_Win_unlock_all(win);
    } else if (IS("start")) {
        be_late(1);
        if (rank == 0)
            MPI_Win_start(others, 0, win), MPI_Win_complete(win); // ! start
        else
            MPI_Win_post(first, 0, win);
        BARRIER();
        if (rank != 0)
            MPI_Win_wait(win);
    } else if (IS("wait")) {
        rank == 0 ? MPI_Win_post(others, 0, win) : MPI_Win_start(first, 0, win);
        be_late(1);
        rank == 0 ? MPI_Win_wait(win) : MPI_Win_complete(win); // ! wait
    } else if (IS("flush") || IS("answer") || IS("request")) {
        MPI_Win_lock_all(0, win);
        if (!IS("flush"))
            stop_a_while();
        for (int trip = 0; rank == 0 && trip < (IS("flush") ? TRIPS : 1); trip++) {
            if (IS("request")) {
                MPI_Rget(&value, 1, MPI_LONG, IN_WINDOW, 0, 1, MPI_LONG, win, &request);
                MPI_Wait(&request, MPI_STATUS_IGNORE); // ! request
            } else {
                MPI_Put(&value, 1, MPI_LONG, IN_WINDOW, 0, 1, MPI_LONG, win);
                MPI_Win_flush(IN_WINDOW, win); // ! flush ! answer
            }
        }
        MPI_Win_unlock_all(win);
    }
    be_late(IS("free"));
    if (!IS("fence"))
        MPI_Win_free(&win); // ! free
    return finish();
}
