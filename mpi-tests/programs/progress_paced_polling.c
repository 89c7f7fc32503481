// A rank that polls with calls that never wait drives Open MPI's progress in every poll, if they are a
// millisecond apart. After a tight loop that takes at most 64 polls to begin, and the tight loop itself
// drives it far less often than it calls. A request that is only waited for is not left in a batch.
// ranks: 2
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>

enum { TIGHT = 100000, NOTICED_WITHIN = 64, POLLS = 10, WAYS = 6 };
static long turns;

static int count_turn(void) { return turns++, 0; }

static void poll_once(MPI_Win win, int way)
{
    MPI_Request request;
    int value;
    switch (way) {
    case 0: MPI_Win_sync(win); break;
    case 1: MPI_Win_flush(rank, win); break;
    case 2: MPI_Win_flush_local_all(win); break;
    case 3: MPI_Win_flush_local(rank, win), MPI_Win_flush(rank, win); break;
    case 4: MPI_Rget(&value, 1, MPI_INT, rank, 0, 1, MPI_INT, win, &request), MPI_Wait(&request, MPI_STATUS_IGNORE); break;
    case 5: MPI_Win_unlock_all(win), MPI_Win_lock_all(0, win); break;
    }
}

static void poll_every_way(void)
{
    int (*enrol)(int (*)(void)) = dlsym(RTLD_DEFAULT, "opal_progress_register");
    struct window w = open_window(ALLOCATE, sizeof(int), MPI_COMM_WORLD);
    enrol(count_turn);
    MPI_Win_lock_all(0, w.win);
    for (int way = 0; way < WAYS; way++) {
        int idle_polls = 0;
        turns = 0;
        for (int i = 0; i < TIGHT; i++)
            poll_once(w.win, way);
        CHECK(turns < TIGHT / 2, "way %d: %ld turns in a tight loop", way, turns);
        for (turns = 0; !turns; idle_polls++)
            nap_ms(1), poll_once(w.win, way);
        CHECK(idle_polls <= NOTICED_WITHIN, "way %d: the first turn came in poll %d", way, idle_polls);
        /* A turn in the very first poll has seen mostly the tight loop's pace, and lets two more polls go by. */
        for (int i = 0; i < 2 && idle_polls == 1; i++)
            nap_ms(1), poll_once(w.win, way);
        turns = 0;
        for (int i = 0; i < POLLS; i++)
            nap_ms(1), poll_once(w.win, way);
        CHECK(turns >= POLLS, "way %d: %ld turns in %d polls", way, turns, POLLS);
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

/* After its waits, rank 0 calls MPI again only once rank 1 has answered into its memory. */
static void only_wait(int flavor)
{
    struct window w = open_window(flavor, sizeof(int), MPI_COMM_WORLD);
    const int one = 1, sent = 200;
    volatile int *own = w.base;
    MPI_Request request;
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < sent && rank == 0; i++) {
        MPI_Raccumulate(&one, 1, MPI_INT, 1, w.at[1], 1, MPI_INT, MPI_SUM, w.win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (rank == 1) {
        while (*own != sent)
            MPI_Win_sync(w.win);
        MPI_Put(&one, 1, MPI_INT, 0, w.at[0], 1, MPI_INT, w.win);
        MPI_Win_flush(0, w.win);
    }
    for (int waited = 0; !*own && waited < 10000; waited++)
        nap_ms(1);
    CHECK(*own, "the accumulates have not arrived");
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    poll_every_way();
    for_each_flavor(FLAVORS, only_wait);
    return finish();
}
