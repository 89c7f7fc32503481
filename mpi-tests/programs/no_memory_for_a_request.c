// ferry's long allocations fail from the first on, from the second on, and so on, during one call. It
// gives MPI_ERR_NO_MEM and changes nothing, or does all its work. The next call works in any case.
// beyond the standard
// ranks: 2
// needs: tcp
#include "check.h"
#include <errno.h>

enum { N = 1 << 20, LONG_ALLOCATION = 4500 };
static long ones[2 * N], back[N];
static _Thread_local long spared = -1;

static int refuse(size_t bytes, void *caller)
{
    if (spared < 0 || bytes < LONG_ALLOCATION || !is_in_ferry(caller))
        return 0;
    errno = ENOMEM;
    return spared == 0 || !spared--;
}

void *__libc_malloc(size_t bytes), *__libc_realloc(void *old, size_t bytes);
void *malloc(size_t bytes) { return refuse(bytes, __builtin_return_address(0)) ? NULL : __libc_malloc(bytes); }
void *realloc(void *old, size_t bytes) { return refuse(bytes, __builtin_return_address(0)) ? NULL : __libc_realloc(old, bytes); }

/* Returns how often the call was refused. */
static int add_until_it_works(struct window *w, int count, MPI_Datatype origin)
{
    long before;
    MPI_Get(&before, 1, MPI_LONG, 1, w->at[1], 1, MPI_LONG, w->win);
    MPI_Win_flush(1, w->win);
    for (int refusals = 0;; refusals++) {
        spared = refusals / 2;
        int code = MPI_Accumulate(ones, count, origin, 1, w->at[1], count, MPI_LONG, MPI_SUM, w->win);
        expect_class("flush", MPI_Win_flush(1, w->win), MPI_SUCCESS);
        spared = -1;
        MPI_Get(back, count, MPI_LONG, 1, w->at[1], count, MPI_LONG, w->win);
        expect_class("next flush", MPI_Win_flush(1, w->win), MPI_SUCCESS);
        for (int i = 0; i < count; i++)
            same("sum", i, back[i], before + !code);
        if (!code || failures)
            return refusals;
        expect_class("accumulate", code, MPI_ERR_NO_MEM);
    }
}

int main(void)
{
    MPI_Datatype spaced;
    start();
    struct window w = open_window(CREATE, sizeof back, MPI_COMM_WORLD);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Type_create_resized(MPI_LONG, 0, 2 * sizeof(long), &spaced);
    MPI_Type_commit(&spaced);
    for (int i = 0; i < 2 * N; i++)
        ones[i] = 1;
    if (rank == 0) {
        MPI_Win_lock_all(0, w.win);
        spared = 0;
        expect_class("first call", MPI_Put(ones, 1, MPI_LONG, 1, w.at[1], 1, MPI_LONG, w.win), MPI_ERR_NO_MEM);
        spared = -1;
        CHECK(add_until_it_works(&w, N, spaced) >= 2, "the room for a long request was not refused");
        nap_ms(300); /* The idle connection gives its room back. */
        add_until_it_works(&w, 2000, MPI_LONG);
        same("refusals of a short request", 0, add_until_it_works(&w, 1, MPI_LONG), 0);
        expect_class("unlock", MPI_Win_unlock_all(w.win), MPI_SUCCESS);
    }
    MPI_Type_free(&spaced);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
