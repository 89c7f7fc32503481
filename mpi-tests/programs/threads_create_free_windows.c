// Three threads per rank, each on its own communicator, create, use and free windows at the
// same time, starting with the very first window of the process.
// ranks: 2
// also: osc_ferry_alloc_mem=1
#include "check.h"
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 30 };
struct job { MPI_Comm comm; int id, flavor; };

static void *worker(void *arg)
{
    struct job *job = arg;
    double until = MPI_Wtime() + 0.4;
    for (int round = 0, go = 1; round < ROUNDS && go; round++) {
        struct window w = open_window(job->flavor, 4 * sizeof(int), job->comm);
        int value = 1000 * round + 10 * job->id + rank;
        MPI_Win_fence(0, w.win);
        MPI_Put(&value, 1, MPI_INT, 1 - rank, w.at[1 - rank], 1, MPI_INT, w.win);
        MPI_Win_fence(0, w.win);
        same("value of thread", job->id, *(int *)w.base, 1000 * round + 10 * job->id + 1 - rank);
        close_window(&w, job->comm);
        go = MPI_Wtime() < until;
        MPI_Bcast(&go, 1, MPI_INT, 0, job->comm);
    }
    return NULL;
}

static void run(int flavor)
{
    pthread_t thread[THREADS];
    struct job job[THREADS];
    for (int t = 0; t < THREADS; t++) {
        job[t] = (struct job){.id = t, .flavor = flavor};
        MPI_Comm_dup(MPI_COMM_WORLD, &job[t].comm);
    }
    for (int t = 0; t < THREADS; t++)
        pthread_create(&thread[t], NULL, worker, &job[t]);
    for (int t = 0; t < THREADS; t++)
        pthread_join(thread[t], NULL);
    for (int t = 0; t < THREADS; t++)
        MPI_Comm_free(&job[t].comm);
}

int main(void)
{
    start_threaded();
    for_each_flavor(FLAVORS, run);
    return finish();
}
