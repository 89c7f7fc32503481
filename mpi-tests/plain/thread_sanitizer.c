// A correct program in which two threads use windows, while their targets compute. With an argument the
// threads also race on a variable of their own.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { N = 20000, ROUNDS = 20 };
static MPI_Win win;
static int rank, races;
static volatile int shared;

static void *work(void *offset)
{
    long *data = calloc(N, sizeof(long)), one = 1, old, wrong = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        int count = round % 2 ? N : 100;
        data[count - 1] = round;
        MPI_Put(data, count, MPI_LONG, 1 - rank, (long)offset, count, MPI_LONG, win);
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 1 - rank, 2 * N, MPI_SUM, win);
        MPI_Win_flush(1 - rank, win);
        memset(data, 0, N * sizeof(long));
        MPI_Get(data, count, MPI_LONG, 1 - rank, (long)offset, count, MPI_LONG, win);
        usleep(rank * 2000);
        MPI_Win_flush(1 - rank, win);
        wrong += data[count - 1] != round;
        if (races)
            shared++;
    }
    free(data);
    return (void *)wrong;
}

int main(int argc, char **argv)
{
    long *own = calloc(2 * N + 1, sizeof(long));
    int level, is_ferrys;
    void *wrong[2];
    pthread_t other;
    MPI_Info info;
    races = argv[argc - 1] != argv[0];
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(own, (2 * N + 1) * sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, "ferry_transports", 15, (char[16]){0}, &is_ferrys);
    MPI_Win_lock_all(0, win);
    pthread_create(&other, NULL, work, (void *)N);
    wrong[0] = work(NULL);
    pthread_join(other, &wrong[1]);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    if (rank == 0 && is_ferrys && !wrong[0] && !wrong[1] && own[N - 1] == ROUNDS - 1 && own[2 * N] == 2 * ROUNDS)
        puts("ok");
    free(own);
    return MPI_Finalize();
}
