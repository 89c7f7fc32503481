// A block from MPI_Alloc_mem keeps its contents between sessions. A later one can map it, and free it.
// ranks: 2
// needs: sessions
// needs: shm
#include "sessions.h"

enum { ROUNDS = 3, KINDS = 2 };
static int *blocks[KINDS];

static void run_session(int round)
{
    MPI_Session session;
    MPI_Comm comm = open_session(&session);
    for (int kind = 0; kind < KINDS; kind++) {
        MPI_Win win;
        MPI_Aint bytes;
        int *theirs;
        if (round == 0)
            *(blocks[kind] = alloc_mem(kind ? 5 << 20 : 4)) = 0;
        MPI_Win_create(blocks[kind], 4, 1, MPI_INFO_NULL, comm, &win);
        MPI_Win_shared_query(win, 1 - rank, &bytes, &(int){0}, &theirs);
        same("mapped bytes in round", round, bytes, 4);
        MPI_Win_fence(0, win);
        MPI_Accumulate(&(int){1}, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_fence(0, win);
        MPI_Win_free(&win);
        same("sum in round", round, *blocks[kind], round + 1);
        if (round == ROUNDS - 1)
            MPI_Free_mem(blocks[kind]);
    }
    close_session(&session, &comm);
    same("threads after round", round, ferry_threads(), 0);
    same("has segments after round", round, ferry_segments() > 0, round < ROUNDS - 1);
}

int main(void)
{
    for (int round = 0; round < ROUNDS; round++)
        run_session(round);
    if (rank == 0 && !failures)
        printf("ok\n");
    return failures != 0;
}
