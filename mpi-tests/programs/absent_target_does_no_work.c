// Once a target on this host has stayed out of MPI, lone operations on its own memory need no thread
// of its: they finish while it is stopped. They still check ranges, and lose no update.
// ranks: 2
// needs: shm
#include "check.h"
#include <signal.h>
#include <unistd.h>

enum { ROUNDS = 3000, PIECE = 16 << 10, BYTES = 40000 };

static long fetch(struct window *w, long operand, MPI_Op op)
{
    long old;
    MPI_Fetch_and_op(&operand, &old, MPI_LONG, 1, w->at[1], op, w->win);
    MPI_Win_flush(1, w->win);
    return old;
}

/* The short last piece of a long operation is no lone one: its reply stands for the others. */
static void follow_long_operations(struct window *w)
{
    static long words[PIECE / sizeof(long) + 1];
    int count = sizeof words / sizeof *words;
    for (words[0] = 1; words[0] <= 50; words[0]++) {
        MPI_Accumulate(words, count, MPI_LONG, 1, w->at[1], count, MPI_LONG, MPI_REPLACE, w->win);
        MPI_Win_flush(1, w->win);
        same("first word", 0, fetch(w, 0, MPI_NO_OP), words[0]);
    }
}

static int is_stopped(int pid)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    same("fields", 0, fscanf(file, "%*d (%*[^)]) %c", &state), 1);
    fclose(file);
    return state == 'T';
}

static void stop(int pid)
{
    kill(pid, SIGSTOP);
    while (!is_stopped(pid))
        nap_ms(1);
}

/* These need no earlier message to have found the target absent. */
static void copy_to_stopped(struct window *w, int pid)
{
    static char data[BYTES], back[BYTES];
    memset(data, 3, BYTES);
    stop(pid);
    MPI_Put(data, BYTES, MPI_BYTE, 1, w->at[1], BYTES, MPI_BYTE, w->win);
    MPI_Win_flush(1, w->win);
    MPI_Get(back, BYTES, MPI_BYTE, 1, w->at[1], BYTES, MPI_BYTE, w->win);
    MPI_Win_flush(1, w->win);
    same("difference", 0, memcmp(back, data, BYTES), 0);
    kill(pid, SIGCONT);
}

static void work_on_stopped(struct window *w, int pid)
{
    long five = 5, nine = 9, got = 0;
    stop(pid);
    MPI_Put(&five, 1, MPI_LONG, 1, w->at[1], 1, MPI_LONG, w->win);
    MPI_Win_flush(1, w->win);
    same("sum", 0, fetch(w, 4, MPI_SUM), 5);
    for (int i = 0; i < 2; i++) {
        MPI_Compare_and_swap(&five, &nine, &got, MPI_LONG, 1, w->at[1], w->win);
        MPI_Win_flush(1, w->win);
        same("swap", i, got, i ? 5 : 9);
    }
    MPI_Request request;
    MPI_Accumulate(&nine, 1, MPI_LONG, 1, w->at[1], 1, MPI_LONG, MPI_PROD, w->win);
    MPI_Win_flush_all(w->win);
    MPI_Rget(&got, 1, MPI_LONG, 1, w->at[1], 1, MPI_LONG, w->win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    same("product", 0, got, 45);
    kill(pid, SIGCONT);
}

/* The ranks take turns through plain memory, since any MPI call would end the absence. */
static void take_turns(struct window *w, volatile int *turn)
{
    if (rank == 1) {
        *turn = getpid();
        while (*turn > 0)
            nap_ms(1);
        if (w->flavor == DYNAMIC)
            MPI_Win_detach(w->win, w->base);
        for (*turn = -2; *turn;)
            nap_ms(1);
        if (w->flavor == DYNAMIC)
            MPI_Win_attach(w->win, w->base, BYTES);
        same("value", 0, *(long *)w->base, 45);
    } else if (rank == 0) {
        while (*turn <= 0)
            nap_ms(1);
        if (w->flavor == CREATE)
            copy_to_stopped(w, *turn);
        fetch(w, 0, MPI_NO_OP);
        follow_long_operations(w);
        work_on_stopped(w, *turn);
        for (*turn = -1; *turn == -1;)
            nap_ms(1);
        if (w->flavor == DYNAMIC) {
            MPI_Put(&(long){7}, 1, MPI_LONG, 1, w->at[1], 1, MPI_LONG, w->win);
            expect_class("put after detach", MPI_Win_flush(1, w->win), MPI_ERR_RMA_RANGE);
        }
        *turn = 0;
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void run(int flavor)
{
    if (flavor == ALLOCATE)
        return;
    struct window w = open_window(flavor, BYTES, MPI_COMM_WORLD);
    MPI_Win shared;
    MPI_Aint bytes;
    int *turn, unit;
    MPI_Win_allocate_shared(rank ? 0 : sizeof *turn, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &turn, &shared);
    MPI_Win_shared_query(shared, 0, &bytes, &unit, &turn);
    *turn = 0;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    take_turns(&w, turn);

    for (int i = 0; i < ROUNDS; i++) {
        fetch(&w, 1, MPI_SUM);
        if (rank == 1 && i % 100 == 0)
            nap_ms(1);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    same("total", 0, fetch(&w, 0, MPI_NO_OP), 45 + size * ROUNDS);
    MPI_Win_unlock_all(w.win);
    MPI_Win_free(&shared);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
