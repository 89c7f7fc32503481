// Creates and frees windows of each kind in turn, and prints what the process holds before and after.
//
// usage: churn CYCLES
#include "bench.h"

enum { WARM_UP_CYCLES = 3000 };

static void churn(long cycles, const char *when)
{
    for (long i = 0; i < cycles; i++) {
        struct window w = open_window(i % FLAVOURS, 4096 << i % 4);
        *(volatile char *)w.base = 1;
        close_window(&w);
    }
    struct usage used = usage();
    report(largest(used.heap), "heap/%s", when);
    report(largest(used.resident), "resident/%s", when);
    report(largest(used.mappings), "mappings/%s", when);
    report(largest(used.descriptors), "descriptors/%s", when);
}

int main(int argc, char **argv)
{
    start(MPI_THREAD_SINGLE);
    require(argc == 2, "usage: churn CYCLES");
    report(WARM_UP_CYCLES, "warm-up cycles"); /* This also allocates stdout's buffer in time. */
    churn(WARM_UP_CYCLES, "before");
    churn(atol(argv[1]), "after");
    return MPI_Finalize();
}
