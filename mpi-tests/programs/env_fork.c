// A rank may fork with operations under way: a child that exits, system(), and a child that lingers
// until ferry has stopped. Operations still reach the parent's pages, which are then copy-on-write.
// ranks: 2
// also: osc_ferry_alloc_mem=1
#include "check.h"
#include <sys/wait.h>
#include <unistd.h>

enum { N = 1 << 18, STATUS = 7 };
static int data[N], release[2];
static pid_t lingerers[FLAVORS];

static void expect_status(const char *what, int status)
{
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == STATUS, "%s ended with status %#x", what, status);
}

static void reap(const char *what, pid_t child)
{
    int status = -1;
    waitpid(child, &status, 0);
    expect_status(what, status);
}

/* Unlike _exit, exit runs the libraries' destructors, in a process without their threads. */
static void fork_and_exit(struct window *w)
{
    pid_t child = fork();
    if (child == 0)
        exit(((int *)w->base)[N] == STATUS ? STATUS : 1);
    reap("a child that reads the window", child);
}

static void call_system(struct window *w)
{
    (void)w;
    expect_status("system()", system("exit 7"));
}

static void fork_and_linger(struct window *w)
{
    char nothing;
    if ((lingerers[w->flavor] = fork()) == 0) {
        close(release[1]);
        _exit(read(release[0], &nothing, 1) == 0 ? STATUS : 1);
    }
}

static void run(int flavor)
{
    void (*const forks[])(struct window *) = {fork_and_exit, call_system, fork_and_linger};
    struct window w = open_window(flavor, sizeof data + sizeof(int), MPI_COMM_WORLD);
    int peer = 1 - rank, *own = w.base;
    own[N] = STATUS;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < N; i++)
            data[i] = i + round + 1;
        MPI_Win_fence(0, w.win);
        MPI_Put(data, N / 2, MPI_INT, peer, w.at[peer], N / 2, MPI_INT, w.win);
        forks[round](&w);
        MPI_Put(data + N / 2, N / 2, MPI_INT, peer, w.at[peer] + sizeof data / 2, N / 2, MPI_INT, w.win);
        MPI_Win_fence(0, w.win);
        MPI_Accumulate(data, N, MPI_INT, peer, w.at[peer], N, MPI_INT, MPI_SUM, w.win);
        MPI_Win_fence(0, w.win);
        for (int i = 0; i < N; i++)
            same("element", i, own[i], 2 * data[i]);
    }
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    same("pipe", 0, pipe(release), 0);
    for_each_flavor(FLAVORS, run);
    int status = finish();
    close(release[1]);
    for (int flavor = 0; flavor < FLAVORS; flavor++)
        reap("a lingering child", lingerers[flavor]);
    return status || failures;
}
