// Threads of rank 0 fetch-and-add, each on a target of its own or on a window of its own.
//
// usage: mpirun -n THREADS+1 threads FLAVOUR
// Prints a thread's nanoseconds per operation when it is alone, and beside the others.
#include "bench.h"
#include <pthread.h>
#include <unistd.h>

enum { REPEATS = 5, OPERATIONS_PER_LOOK = 64 };
static const double BATCH_SECONDS = 0.03;

struct worker {
    pthread_t thread;
    MPI_Win win;
    int target;
    MPI_Aint counter;
    double seconds_each;
};

static pthread_barrier_t starting_line;

static long fetch_add(const struct worker *worker)
{
    long one = 1, fetched;
    MPI_Fetch_and_op(&one, &fetched, MPI_LONG, worker->target, worker->counter, MPI_SUM, worker->win);
    MPI_Win_flush(worker->target, worker->win);
    return fetched;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    long first = fetch_add(worker), done = 0;
    pthread_barrier_wait(&starting_line);
    double began = now();
    do {
        for (int i = 0; i < OPERATIONS_PER_LOOK; i++)
            require(fetch_add(worker) == first + ++done, "wrong data");
    } while (now() - began < BATCH_SECONDS);
    worker->seconds_each = (now() - began) / done;
    return NULL;
}

static void measure(const char *name, struct worker *workers, int threads)
{
    double means[REPEATS] = {0};
    pthread_barrier_init(&starting_line, NULL, threads);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        for (int i = 0; i < threads; i++)
            require(!pthread_create(&workers[i].thread, NULL, work, &workers[i]), "cannot start a thread");
        for (int i = 0; i < threads; i++) {
            pthread_join(workers[i].thread, NULL);
            means[repeat] += workers[i].seconds_each / threads;
        }
    }
    pthread_barrier_destroy(&starting_line);
    report(1e9 * median(means, REPEATS), "%s", name);
}

/* Targets that spun in MPI_Barrier would take the threads' cores. */
static void sleepy_barrier(void)
{
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int is_done = 0; !is_done; usleep(5000))
        MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    start(MPI_THREAD_MULTIPLE);
    require(argc == 2 && size > 2, "usage: mpirun -n THREADS+1 threads FLAVOUR, with 2 threads or more");
    int threads = size - 1;
    struct window windows[threads];
    struct worker on_targets[threads], on_windows[threads];
    for (int i = 0; i < threads; i++) {
        windows[i] = open_window(flavour_named(argv[1]), sizeof(long));
        MPI_Win_lock_all(0, windows[i].win);
        *(long *)windows[i].base = 0;
        MPI_Win_sync(windows[i].win);
        on_targets[i] = (struct worker){.win = windows[0].win, .target = i + 1, .counter = first_byte(&windows[0], i + 1)};
        on_windows[i] = (struct worker){.win = windows[i].win, .target = 1, .counter = first_byte(&windows[i], 1)};
    }
    if (rank == 0) {
        measure("alone", on_targets, 1);
        measure("targets", on_targets, threads);
        measure("windows", on_windows, threads);
    }
    sleepy_barrier();
    for (int i = 0; i < threads; i++) {
        MPI_Win_unlock_all(windows[i].win);
        close_window(&windows[i]);
    }
    return MPI_Finalize();
}
