// A rank that no other maps gets ordinary memory for a large window, which can have transparent huge
// pages wherever malloc's can.
// ranks: 2
#include "check.h"
#include <sys/mman.h>

enum { BYTES = 32 << 20, PAGE = 4096 };

static long huge_kib(void)
{
    char line[200];
    long kib = 0;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file) && sscanf(line, "AnonHugePages: %ld", &kib) != 1) {
    }
    fclose(file);
    return kib;
}

static long touch(char *memory)
{
    long before = huge_kib();
    madvise(memory + -(uintptr_t)memory % PAGE, BYTES - PAGE, MADV_HUGEPAGE);
    for (long at = 0; at < BYTES; at += PAGE)
        ((volatile char *)memory)[at] = 1;
    return huge_kib() - before;
}

static void run(const char *name, MPI_Comm comm, long from_malloc)
{
    struct window w = open_window(ALLOCATE, BYTES, comm);
    int is_alone = comm == MPI_COMM_SELF || strcmp(hint_of(w.win, "ferry_transports"), "shm") != 0;
    long from_window = touch(w.base);
    stage = name;
    same("is private", 0, ferry_mapped_bytes() < BYTES, is_alone);
    CHECK(!is_alone || from_window >= from_malloc / 2, "%ld KiB of huge pages, and %ld from malloc", from_window, from_malloc);
    close_window(&w, comm);
}

int main(void)
{
    start();
    char *plain = malloc(BYTES);
    long from_malloc = touch(plain);
    free(plain);
    run("self", MPI_COMM_SELF, from_malloc);
    run("world", MPI_COMM_WORLD, from_malloc);
    return finish();
}
