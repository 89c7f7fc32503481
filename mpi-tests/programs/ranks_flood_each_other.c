// All ranks send each other far more puts, gets and requests than any queue holds, with no flush
// until the end. Nothing deadlocks, everything arrives, and memory stays bounded.
// ranks: 3
// also: osc_ferry_single_copy=0
#include "check.h"
#include <sys/resource.h>

enum { WORDS = 1 << 16, SMALL = 200000, LARGE = 150, REQUESTS = 2000 };

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void run(int flavor)
{
    static long ones[WORDS], got[WORDS], tickets[REQUESTS];
    static MPI_Request requests[REQUESTS];
    struct window w = open_window(flavor, 2 * sizeof ones + sizeof(long), MPI_COMM_WORLD);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int i = 0; i < WORDS; i++)
        ones[i] = got[i] = 1;
    MPI_Win_lock_all(0, w.win);
    /* ofi_rxm fills 34 MiB of buffers of its own at its first message. */
    if (strstr(hint_of(w.win, "ferry_transports"), "ofi"))
        MPI_Get(got, 1, MPI_LONG, rank % 2 ? 0 : 1, w.at[rank % 2 ? 0 : 1] + sizeof ones, 1, MPI_LONG, w.win), MPI_Win_flush_all(w.win);
    long before = peak_kib();
    for (int i = 0; i < SMALL; i++)
        MPI_Accumulate(ones, 1, MPI_LONG, i % 2 ? next : previous, w.at[i % 2 ? next : previous], 1, MPI_LONG, MPI_SUM, w.win);
    for (int i = 0; i < LARGE; i++) {
        MPI_Accumulate(ones, WORDS, MPI_LONG, next, w.at[next], WORDS, MPI_LONG, MPI_SUM, w.win);
        MPI_Get(got, WORDS, MPI_LONG, previous, w.at[previous] + sizeof ones, WORDS, MPI_LONG, w.win);
    }
    for (int i = 0; i < REQUESTS; i++)
        MPI_Rget_accumulate(ones, 1, MPI_LONG, tickets + i, 1, MPI_LONG, next, w.at[next] + 2 * sizeof ones, 1, MPI_LONG, MPI_SUM, w.win, requests + i);
    MPI_Waitall(REQUESTS, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < REQUESTS; i++)
        same("ticket", i, tickets[i], i);
    MPI_Win_unlock_all(w.win);
    CHECK(peak_kib() - before < 32 << 10, "memory grew by %ld KiB", peak_kib() - before);
    begin_local(w.win);
    for (int i = 0; i < WORDS; i++) {
        same("sum", i, ((long *)w.base)[i], LARGE + (i ? 0 : SMALL));
        same("got", i, got[i], 0);
    }
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
