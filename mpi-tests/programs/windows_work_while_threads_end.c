// Windows are made and used after the thread's own variables have been destroyed: from the destructor
// of a thread's key, from an exit handler, and from a library's destructor, which also finalizes.
// ranks: 2
// also: osc_ferry_checks=races
#include "check.h"
#include <pthread.h>
#include <unistd.h>

enum { N = 8192 };

static void use(int flavor)
{
    static long data[2 * N], round;
    struct window w = open_window(flavor, sizeof data, MPI_COMM_WORLD);
    MPI_Datatype every_other;
    MPI_Type_vector(N, 1, 2, MPI_LONG, &every_other), MPI_Type_commit(&every_other);
    data[2 * N - 2] = ++round;
    MPI_Win_fence(0, w.win);
    MPI_Put(data, 1, every_other, 1 - rank, w.at[1 - rank], 1, every_other, w.win);
    MPI_Win_fence(0, w.win);
    same("last", round, ((long *)w.base)[2 * N - 2], round);
    MPI_Type_free(&every_other);
    close_window(&w, MPI_COMM_WORLD);
}

static void use_all(void) { for_each_flavor(FLAVORS, use); }
static void on_thread_end(void *value) { (void)value, use_all(); }

static void *thread(void *key)
{
    pthread_setspecific(*(pthread_key_t *)key, key);
    use_all();
    return NULL;
}

__attribute__((destructor)) static void last(void)
{
    use_all();
    int status = finish();
    fflush(stdout);
    if (status)
        _exit(status);
}

int main(void)
{
    pthread_key_t key;
    pthread_t id;
    start_threaded();
    window_hints = "no_locks";
    pthread_key_create(&key, on_thread_end);
    pthread_create(&id, NULL, thread, &key);
    pthread_join(id, NULL);
    use_all();
    return atexit(use_all);
}
