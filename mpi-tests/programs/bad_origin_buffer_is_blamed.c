// A long operand goes to the socket from where it lies. If it cannot be read, the call gives
// MPI_ERR_BUFFER, and the connection goes on. The target is untouched if none of it could be read.
// beyond the standard
// ranks: 2
// needs: tcp
#include "check.h"
#include <sys/mman.h>

enum { BYTES = 1 << 20, PAGE = 4096, N = BYTES / sizeof(long) };
static long back[N];

static void expect_blame(const char *what, int code)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;
    expect_class(what, code, MPI_ERR_BUFFER);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, "origin buffer cannot be read"), "%s: %s", what, text);
}

static void put_and_compare(struct window *w, const long *data, const long *expected)
{
    if (data)
        expect_class("good put", MPI_Put(data, N, MPI_LONG, 1, w->at[1], N, MPI_LONG, w->win), MPI_SUCCESS);
    expect_class("get", MPI_Get(back, N, MPI_LONG, 1, w->at[1], N, MPI_LONG, w->win), MPI_SUCCESS);
    expect_class("flush", MPI_Win_flush(1, w->win), MPI_SUCCESS);
    same("difference", 0, memcmp(back, expected, BYTES), 0);
}

static void run(int flavor)
{
    struct window w = open_window(flavor, BYTES, MPI_COMM_WORLD);
    long *good = mmap(NULL, 2 * BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *bad = good + N;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    if (rank == 0) {
        mprotect(bad, BYTES, PROT_NONE);
        MPI_Win_lock_all(0, w.win);
        expect_blame("first call", MPI_Put(bad, N, MPI_LONG, 1, w.at[1], N, MPI_LONG, w.win));
        put_and_compare(&w, NULL, good);
        memset(good, 7, BYTES);
        put_and_compare(&w, good, good);
        expect_blame("put", MPI_Put(bad, N / 16, MPI_LONG, 1, w.at[1], N / 16, MPI_LONG, w.win));
        expect_blame("fetch", MPI_Get_accumulate(bad, N, MPI_LONG, back, N, MPI_LONG, 1, w.at[1], N, MPI_LONG, MPI_PROD, w.win));
        put_and_compare(&w, NULL, good);
        expect_blame("overrun", MPI_Put(good + PAGE, N, MPI_LONG, 1, w.at[1], N, MPI_LONG, w.win));
        put_and_compare(&w, good, good);
        expect_class("unlock", MPI_Win_unlock_all(w.win), MPI_SUCCESS);
    }
    close_window(&w, MPI_COMM_WORLD);
    munmap(good, 2 * BYTES);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
