// Shared blocks from MPI_Alloc_mem take the C library's calls as malloc's do: they can be measured, grown
// and freed, and their pages dropped or mapped anew, also inside a window and in a child. They cost
// little more than their size under mlockall, and no thread while nobody wants huge pages.
// ranks: 2
// needs: shm
#define _GNU_SOURCE
#include "check.h"
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, BYTES = 8 << 20, ANONYMOUS = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS };

static void grow_and_free(char *block, long bytes)
{
    CHECK(malloc_usable_size(block) >= (size_t)bytes, "%ld bytes are too few", bytes);
    block = realloc(memset(block, 7, bytes), 3 * bytes + 100);
    CHECK(block[0] == 7 && block[bytes - 1] == 7, "realloc has lost some of %ld bytes", bytes);
    MPI_Free_mem(memset(block, 1, 3 * bytes + 100));
}

static void as_a_heap(void)
{
    for (long bytes = 1; bytes < BYTES; bytes *= 9)
        grow_and_free(alloc_mem(bytes), bytes);
    for (int i = 0; i < 100; i++)
        free(memset(alloc_mem(BYTES), 1, PAGE));
    CHECK(ferry_mapped_bytes() < 10 * BYTES, "free has kept the blocks");
    int status = -1;
    char *block = alloc_mem(100);
    pid_t child = fork();
    if (child == 0)
        grow_and_free(block, 100), _exit(failures);
    waitpid(child, &status, 0);
    same("the child's status", 0, status, 0);
    free(block);
}

static void drop(char *pages) { same("madvise", 0, madvise(pages, BYTES, MADV_DONTNEED), 0); }
static void map_anew(char *pages) { CHECK(mmap(pages, BYTES, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0) == pages, "mmap"); }
static void decommit(char *pages) { mmap(pages, BYTES, PROT_NONE, ANONYMOUS, -1, 0), map_anew(pages); }
static void unmap(char *pages) { munmap(pages + PAGE, PAGE), map_anew(pages); }

static void in_a_window(const char *name, void (*reset)(char *))
{
    char *own = memset(alloc_mem(BYTES), 1, BYTES), seen[2], *theirs;
    long before = memory_figure("Rss");
    MPI_Aint mapped;
    MPI_Win win;
    stage = name;
    MPI_Win_create(own, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_shared_query(win, 1 - rank, &mapped, &(int){0}, &theirs);
    same("mapped bytes", 0, mapped, BYTES);
    reset(own);
    CHECK(memory_figure("Rss") < before - BYTES / 2, "the pages are still there");
    same("an old byte", 0, own[BYTES - 1], 0);
    own[PAGE] = 2;
    MPI_Win_fence(0, win);
    MPI_Get(seen, 2, MPI_CHAR, 1 - rank, PAGE, 2, MPI_CHAR, win);
    MPI_Win_fence(0, win);
    CHECK(seen[0] == 2 && seen[1] == 0, "the peer sees %d and %d", seen[0], seen[1]);
    MPI_Win_free(&win);
    MPI_Free_mem(own);
}

static void locked(void)
{
    enum { BLOCKS = 3, EACH = 1 << 20 };
    struct rusage before, after;
    stage = "mlockall";
    getrusage(RUSAGE_SELF, &before);
    same("mlockall", 0, mlockall(MCL_FUTURE), 0);
    char *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = alloc_mem(2 * EACH);
    munlockall();
    getrusage(RUSAGE_SELF, &after);
    CHECK(after.ru_maxrss - before.ru_maxrss < 3 * BLOCKS * EACH >> 10, "%ld KiB more", after.ru_maxrss - before.ru_maxrss);
    for (int i = 0; i < BLOCKS; i++)
        MPI_Free_mem(blocks[i]);
}

static int has_huge_pages_for_all(void)
{
    char line[100] = "";
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/enabled", "r");
    return file && fgets(line, sizeof line, file) && strstr(line, "[always]");
}

int main(void)
{
    start();
    locked();
    as_a_heap();
    in_a_window("MADV_DONTNEED", drop);
    in_a_window("mmap", map_anew);
    in_a_window("PROT_NONE", decommit);
    in_a_window("munmap", unmap);
    same("threads for huge pages", 0, threads_named("ferry-huge"), has_huge_pages_for_all());
    return finish();
}
