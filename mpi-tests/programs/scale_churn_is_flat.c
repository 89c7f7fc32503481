// After a warm-up, 30,000 create/free cycles add no segment and under a byte of heap each, so that
// even the smallest allocation cannot leak in each cycle of one kind.
// ranks: 2
// needs: shm
#include "check.h"
#include <malloc.h>

enum { WARM_UP = 3000, CYCLES = 30000 };

static long heap_after(int cycles)
{
    for (int i = 0; i < cycles; i++) {
        struct window w = open_window(i % FLAVORS, 1024 << i % 4, MPI_COMM_WORLD);
        close_window(&w, MPI_COMM_WORLD);
    }
    struct mallinfo2 m = mallinfo2();
    return m.uordblks + m.hblkhd;
}

int main(void)
{
    start();
    long before = heap_after(WARM_UP), segments = ferry_segments(), grown = heap_after(CYCLES) - before;
    CHECK(grown < CYCLES, "%ld more heap bytes after %d cycles", grown, CYCLES);
    same("segments", 0, ferry_segments(), segments);
    return finish();
}
