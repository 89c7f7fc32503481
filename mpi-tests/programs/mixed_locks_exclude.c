// Ranks move amounts between accounts under ordered exclusive locks, read neighbours under two shared
// locks, and audit all accounts under MPI_Win_lock_all, in seeded order. No audit sees a half-done
// transfer, no read a half-written account, and nothing is lost. Threads do the same side by side.
// ranks: 4
// also: -- ferry_nic_locks
#include "check.h"
#include <pthread.h>

static int rounds;

static void get(struct window *w, long pair[2], int target)
{
    MPI_Get(pair, 2, MPI_LONG, target, w->at[target], 2, MPI_LONG, w->win);
    MPI_Win_flush(target, w->win);
    same("the copy of an account", target, pair[1], pair[0]);
}

/* Not atomic, and in two steps. */
static void add(struct window *w, int target, long amount)
{
    long pair[2];
    get(w, pair, target);
    pair[0] += amount;
    for (int i = 0; i < 2; i++) {
        MPI_Put(pair, 1, MPI_LONG, target, w->at[target] + i * sizeof *pair, 1, MPI_LONG, w->win);
        MPI_Win_flush(target, w->win);
    }
}

static void audit(struct window *w)
{
    long total = 0, pair[2];
    MPI_Win_lock_all(0, w->win);
    for (int target = size - 1; target >= 0; target--)
        get(w, pair, target), total += pair[0];
    MPI_Win_unlock_all(w->win);
    same("total", 0, total, 0);
}

static void visit(struct window *w, int kind, int first, int second)
{
    long pair[2];
    MPI_Win_lock(kind, first, 0, w->win);
    kind == MPI_LOCK_SHARED ? get(w, pair, first) : add(w, first, -1 - rank);
    MPI_Win_lock(kind, second, 0, w->win);
    kind == MPI_LOCK_SHARED ? get(w, pair, second) : add(w, second, 1 + rank);
    MPI_Win_unlock(first, w->win);
    MPI_Win_unlock(second, w->win);
}

struct task {
    struct window *w;
    int first;
};

static void *transfer(void *argument)
{
    struct task *task = argument;
    for (int round = 0; round < rounds / 4; round++)
        visit(task->w, MPI_LOCK_EXCLUSIVE, task->first, task->first + 1);
    return NULL;
}

static void run(int flavor)
{
    struct window w = open_window(flavor, 2 * sizeof(long), MPI_COMM_WORLD);
    unsigned seed = 100 * flavor + rank;
    for (int round = 0; round < rounds; round++) {
        int choice = rand_r(&seed) % 3, low = rand_r(&seed) % (size - 1), high = low + 1 + rand_r(&seed) % (size - 1 - low);
        choice == 0 ? audit(&w) : visit(&w, choice == 1 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, low, high);
    }
    if (rank < 2) {
        pthread_t other;
        struct task task = {&w, 0};
        pthread_create(&other, NULL, transfer, &task);
        transfer(&(struct task){&w, 2});
        pthread_join(other, NULL);
    } else {
        for (int round = 0; round < rounds / 4; round++)
            audit(&w);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    audit(&w);
    close_window(&w, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    start_threaded();
    window_hints = argc > 1 ? argv[1] : NULL;
    rounds = runs_on_verbs() ? 12 : 200;
    for_each_flavor(FLAVORS, run);
    return finish();
}
