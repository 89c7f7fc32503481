// Threads of every rank accumulate on the same elements at once, in sizes from one element to
// several stripes, strided, and through requests. No update is lost and no element is torn. Then
// each thread locks a target of its own.
// ranks: 3
// also: osc_ferry_checks=races
// also: osc_ferry_alloc_mem=1
#include "check.h"
#include <complex.h>
#include <pthread.h>

enum { THREADS = 3, ROUNDS = 60, N = 9001, ODD = 5 }; /* elements straddle lines and stripes */
static struct window w;
static double complex ones[N];

static void *accumulate(void *argument)
{
    const MPI_Datatype type = MPI_C_DOUBLE_COMPLEX;
    double complex *seen = malloc(sizeof ones);
    MPI_Aint at = w.at[0] + ODD;
    MPI_Datatype evens;
    MPI_Request request;
    MPI_Type_vector(N / 2 + 1, 1, 2, type, &evens);
    MPI_Type_commit(&evens);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(ones, N, type, 0, at, N, type, MPI_SUM, w.win);
        for (int i = 4090; i < 4100; i++)
            MPI_Fetch_and_op(ones, seen + i, type, 0, at + i * sizeof *ones, MPI_SUM, w.win);
        MPI_Accumulate(ones, N / 2 + 1, type, 0, at, 1, evens, MPI_SUM, w.win);
        round % 2 ? MPI_Win_flush_local(0, w.win) : MPI_Win_flush_all(w.win);
        MPI_Rget_accumulate(NULL, 0, type, seen, N, type, 0, at, N, type, MPI_NO_OP, w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int i = 0; i < N; i++)
            CHECK(creal(seen[i]) == cimag(seen[i]) && creal(seen[i]) > round, "element %d is torn or stale", i);
    }
    MPI_Type_free(&evens);
    free(seen);
    return argument;
}

static void *count_under_lock(void *argument)
{
    int target = (long)argument, count;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, w.win);
        MPI_Get(&count, 1, MPI_INT, target, w.at[target], 1, MPI_INT, w.win);
        MPI_Win_flush(target, w.win);
        count++;
        MPI_Put(&count, 1, MPI_INT, target, w.at[target], 1, MPI_INT, w.win);
        MPI_Win_unlock(target, w.win);
    }
    return NULL;
}

static void on_threads(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    for (long t = 0; t < THREADS; t++)
        pthread_create(&threads[t], NULL, work, (void *)t);
    for (int t = 0; t < THREADS; t++)
        pthread_join(threads[t], NULL);
}

static void run(int flavor)
{
    w = open_window(flavor, sizeof ones + ODD, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, w.win);
    on_threads(accumulate);
    MPI_Win_unlock_all(w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    on_threads(count_under_lock);
    begin_local(w.win);
    same("count", 0, *(int *)w.base, size * ROUNDS);
    for (int i = 0; rank == 0 && i < N; i++) {
        double complex sum;
        memcpy(&sum, (char *)w.base + ODD + i * sizeof sum, sizeof sum);
        same("sum", i, creal(sum), size * THREADS * ROUNDS * (1 + (i % 2 == 0) + (i >= 4090 && i < 4100)));
    }
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start_threaded();
    for (int i = 0; i < N; i++)
        ones[i] = 1 + I;
    for_each_flavor(FLAVORS, run);
    return finish();
}
