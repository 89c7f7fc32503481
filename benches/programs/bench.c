#include "bench.h"
#include <stdarg.h>
#include <time.h>

int rank, size;
const char *const flavour_names[] = {"allocate", "create", "dynamic", "shared"};

void start(int thread_level)
{
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(provided >= thread_level, "this MPI lacks the thread level");
}

void require(int condition, const char *message)
{
    if (condition)
        return;
    fprintf(stderr, "rank %d: %s\n", rank, message);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

void report(double value, const char *name_format, ...)
{
    if (rank != 0)
        return;
    va_list arguments;
    va_start(arguments, name_format);
    vprintf(name_format, arguments);
    va_end(arguments);
    printf("\t%.3f\n", value);
    fflush(stdout);
}

double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

static int ascending(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double median(double *values, int count)
{
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

double largest(double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

static double time_batch(void (*step)(void), long steps, MPI_Comm comm)
{
    double began = now();
    for (long i = 0; i < steps; i++)
        step();
    double seconds = now() - began;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, comm);
    return seconds;
}

double time_step(void (*step)(void), double batch_seconds, MPI_Comm comm)
{
    enum { BATCHES = 5 };
    double times[BATCHES];
    long steps = 1;
    step(); /* The first may connect, or fault pages in. */
    /* Any short batch starts the count again: a long one may only have been interrupted. */
    for (int done = 0; done < BATCHES;) {
        times[done] = time_batch(step, steps, comm);
        if (times[done++] < batch_seconds / 2)
            steps *= 2, done = 0;
    }
    return median(times, BATCHES) / steps;
}

enum flavour flavour_named(const char *name)
{
    enum flavour flavour = 0;
    while (flavour <= SHARED && strcmp(name, flavour_names[flavour]) != 0)
        flavour++;
    require(flavour <= SHARED, "the kind of window must be allocate, create, dynamic or shared");
    return flavour;
}

struct window open_window_on(MPI_Comm comm, enum flavour flavour, MPI_Aint bytes)
{
    struct window w = {.flavour = flavour};
    if (flavour == ALLOCATE || flavour == SHARED) {
        (flavour == SHARED ? MPI_Win_allocate_shared : MPI_Win_allocate)(bytes, 1, MPI_INFO_NULL, comm, &w.base, &w.win);
        return w;
    }
    w.base = malloc(bytes);
    require(w.base != NULL, "no memory for the window");
    if (flavour == CREATE) {
        MPI_Win_create(w.base, bytes, 1, MPI_INFO_NULL, comm, &w.win);
    } else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &w.win);
        MPI_Win_attach(w.win, w.base, bytes);
    }
    return w;
}

struct window open_window(enum flavour flavour, MPI_Aint bytes)
{
    return open_window_on(MPI_COMM_WORLD, flavour, bytes);
}

void close_window(struct window *w)
{
    if (w->flavour == DYNAMIC)
        MPI_Win_detach(w->win, w->base);
    MPI_Win_free(&w->win);
    if (w->flavour == CREATE || w->flavour == DYNAMIC)
        free(w->base);
}

MPI_Aint first_byte(const struct window *w, int target)
{
    MPI_Aint own = 0, all[size];
    if (w->flavour == DYNAMIC)
        MPI_Get_address(w->base, &own);
    MPI_Allgather(&own, 1, MPI_AINT, all, 1, MPI_AINT, MPI_COMM_WORLD);
    return all[target];
}

void report_transports(MPI_Win win)
{
    char transports[64];
    MPI_Info info;
    int found;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, "ferry_transports", sizeof transports - 1, transports, &found);
    MPI_Info_free(&info);
    if (found && rank == 0)
        printf("ferry_transports\t%s\n", transports);
}
