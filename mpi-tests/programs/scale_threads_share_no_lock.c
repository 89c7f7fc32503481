// One thread is held in the middle of a put or an accumulate, by a fault on its buffer. Meanwhile
// another completes the same operation on a different target, and on a different window.
// ranks: 3
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

enum { PATIENCE_MS = 10000 };
static struct window windows[2];
static long *trap;
static int accumulates;
static _Atomic int is_held, may_go_on, gave_up;

static void hold(int signal)
{
    (void)signal;
    is_held = 1;
    for (int waited = 0; !may_go_on && waited < PATIENCE_MS; waited++)
        nap_ms(1);
    gave_up = !may_go_on;
    mprotect(trap, sizeof *trap, PROT_READ | PROT_WRITE);
}

static void write_word(const long *word, const struct window *w, int target)
{
    if (accumulates)
        MPI_Accumulate(word, 1, MPI_LONG, target, w->at[target], 1, MPI_LONG, MPI_REPLACE, w->win);
    else
        MPI_Put(word, 1, MPI_LONG, target, w->at[target], 1, MPI_LONG, w->win);
    MPI_Win_flush(target, w->win);
}

static void *write_from_trap(void *unused)
{
    write_word(trap, &windows[0], 1);
    return unused;
}

static void overtake(const char *what, const struct window *w, int target)
{
    static long value;
    long seen[2];
    pthread_t held;
    struct sigaction usual;
    *trap = ++value, is_held = may_go_on = 0;
    mprotect(trap, sizeof *trap, PROT_NONE);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = hold}, &usual);
    pthread_create(&held, NULL, write_from_trap, NULL);
    while (!is_held)
        nap_ms(1);
    write_word(&value, w, target);
    may_go_on = 1;
    pthread_join(held, NULL);
    sigaction(SIGSEGV, &usual, NULL);
    CHECK(!gave_up, "%s on %s waited for the held thread", accumulates ? "an accumulate" : "a put", what);

    MPI_Get(&seen[0], 1, MPI_LONG, 1, windows[0].at[1], 1, MPI_LONG, windows[0].win);
    MPI_Get(&seen[1], 1, MPI_LONG, target, w->at[target], 1, MPI_LONG, w->win);
    MPI_Win_flush_all(windows[0].win), MPI_Win_flush_all(w->win);
    for (int i = 0; i < 2; i++)
        same(what, i, seen[i], value);
}

static void run(int flavor)
{
    for (int i = 0; i < 2; i++) {
        windows[i] = open_window(flavor, sizeof(long), MPI_COMM_WORLD);
        MPI_Win_lock_all(0, windows[i].win);
    }
    for (accumulates = 0; rank == 0 && accumulates < 2; accumulates++) {
        overtake("another target", &windows[0], 2);
        overtake("another window", &windows[1], 1);
    }
    for (int i = 0; i < 2; i++) {
        MPI_Win_unlock_all(windows[i].win);
        close_window(&windows[i], MPI_COMM_WORLD);
    }
}

int main(void)
{
    start_threaded();
    trap = mmap(NULL, sizeof *trap, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for_each_flavor(FLAVORS, run);
    return finish();
}
