// Peers can reach only window memory, and only while it is that. Other pages that are later attached
// at the same address get the puts, and a put in between is an error that breaks nothing.
// ranks: 4
// needs: verbs
#include "check.h"
#include <sys/mman.h>

enum { BYTES = 3000, PAGE = 4096 };

static void put_to_all(MPI_Win win, const MPI_Aint *at, long value, int outcome)
{
    MPI_Barrier(MPI_COMM_WORLD);
    for (int target = 0; target < size; target++) {
        int code = MPI_Put(&value, 1, MPI_LONG, target, at[target] + rank * sizeof value, 1, MPI_LONG, win);
        expect_class("put", code ? code : MPI_Win_flush(target, win), outcome);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(win);
}

static void reattach(void)
{
    MPI_Win win;
    MPI_Aint at[MAX_RANKS];
    long *memory = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Allgather(&memory, 1, MPI_AINT, at, 1, MPI_AINT, MPI_COMM_WORLD);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, win);
    for (long round = 1; round <= 5; round++) {
        mmap(memory, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        MPI_Win_attach(win, memory, BYTES);
        put_to_all(win, at, round, MPI_SUCCESS);
        same("bytes that peers can reach", round, verbs.remote_bytes, BYTES);
        MPI_Win_detach(win, memory);
        same("bytes that peers can reach after the detach", round, verbs.remote_bytes, 0);
        if (round % 2)
            put_to_all(win, at, -1, MPI_ERR_RMA_RANGE);
        for (int origin = 0; origin < size; origin++)
            same("value", origin, memory[origin], round);
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static void free_window(int flavor)
{
    struct window w = open_window(flavor, BYTES, MPI_COMM_WORLD);
    MPI_Win_lock_all(0, w.win);
    put_to_all(w.win, w.at, 7, MPI_SUCCESS);
    MPI_Win_unlock_all(w.win);
    same("bytes that peers can reach", 0, verbs.remote_bytes, BYTES);
    MPI_Win_free(&w.win); /* with the dynamic one's memory still attached */
    same("bytes that peers can reach after the free", 0, verbs.remote_bytes, 0);
}

int main(void)
{
    start();
    reattach();
    for_each_flavor(FLAVORS, free_window);
    return finish();
}
