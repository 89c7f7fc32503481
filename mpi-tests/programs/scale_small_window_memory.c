// One more small window costs a process at most 8 KiB and 64 bytes a peer, of heap and of its own
// shared memory, among 2 ranks and among 8. Open MPI takes 1.25 KiB more for MPI 4.1's two info keys.
// ranks: 8
// needs: shm
#include "check.h"
#include <malloc.h>

enum { N = 400, FIXED_BYTES = 8192 + (MPI_VERSION >= 4 ? 1280 : 0), PEER_BYTES = 64 };

/* Pss divides each resident page among its users, so the ranks' sum counts it once. */
static long held_by_all(void)
{
    char line[4096];
    int is_segment = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    struct mallinfo2 heap = mallinfo2();
    long held = heap.uordblks + heap.hblkhd, kib;
    FILE *mappings = fopen("/proc/self/smaps", "r");
    while (fgets(line, sizeof line, mappings)) {
        if (strchr(line, '-'))
            is_segment = strstr(line, "/SYSV") != NULL;
        if (is_segment && sscanf(line, "Pss: %ld", &kib) == 1)
            held += 1024 * kib;
    }
    fclose(mappings);
    MPI_Allreduce(MPI_IN_PLACE, &held, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    return held;
}

static long bytes_per_window(int flavor, int ranks)
{
    struct window w[2 * N];
    MPI_Comm comm;
    long before = 0;
    MPI_Comm_split(MPI_COMM_WORLD, rank / ranks, 0, &comm);
    for (int i = 0; i < 2 * N; i++) {
        if (i == N) /* The first half paid for what is set up once, and used up what was cached. */
            before = held_by_all();
        w[i] = open_window(flavor, 8, comm);
        *(char *)w[i].base = 1; /* so that its page counts */
        MPI_Win_fence(MPI_MODE_NOSUCCEED, w[i].win);
    }
    long bytes = (held_by_all() - before) / size / N;
    CHECK(bytes > 0 && bytes <= FIXED_BYTES + PEER_BYTES * (ranks - 1), "%ld bytes with %d ranks", bytes, ranks);
    for (int i = 0; i < 2 * N; i++)
        close_window(&w[i], comm);
    MPI_Comm_free(&comm);
    return bytes;
}

static void run(int flavor)
{
    long few = bytes_per_window(flavor, 2), many = bytes_per_window(flavor, 8);
    /* The list of peers is aligned to a cache line, so malloc may waste up to one. */
    CHECK(many - few <= 6 * PEER_BYTES + 64, "%ld bytes a peer", (many - few) / 6);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
