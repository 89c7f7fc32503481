// An address gets other pages: it is freed while still attached or in a window, or the program maps
// over it. Operations from it, to it and on a window that is then made of it all use the new ones.
// ranks: 3
// with: osc_ferry_alloc_mem=1
#define _GNU_SOURCE
#include "check.h"
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BYTES = 256 << 10, PAGE = 4096, HOLE = 8 * PAGE };
static struct window other;
static char value;

static void expect_all(const char *what, const char *bytes)
{
    CHECK(bytes[0] == value && memcmp(bytes, bytes + 1, BYTES - 1) == 0, "%s has old bytes", what);
}

/* No library hears of it. */
static void replace(char *start, long bytes, int file)
{
    int kind = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    same("mmap", 0, syscall(SYS_mmap, start, bytes, PROT_READ | PROT_WRITE, MAP_FIXED | kind, file, 0), (long)start);
}

static void use_as_buffer(char *buffer)
{
    int next = (rank + 1) % size;
    memset(buffer, ++value, BYTES);
    MPI_Win_fence(0, other.win);
    MPI_Put(buffer, BYTES, MPI_BYTE, next, 0, BYTES, MPI_BYTE, other.win);
    MPI_Win_fence(0, other.win);
    expect_all("a put", other.base);
    memset(buffer, 0, BYTES);
    MPI_Get(buffer, BYTES, MPI_BYTE, next, 0, BYTES, MPI_BYTE, other.win);
    MPI_Win_fence(0, other.win);
    expect_all("a get", buffer);
}

static void use_as_target(char *own, MPI_Win win, MPI_Aint first)
{
    static char data[BYTES];
    MPI_Aint at[MAX_RANKS];
    int next = (rank + 1) % size;
    MPI_Allgather(&first, 1, MPI_AINT, at, 1, MPI_AINT, MPI_COMM_WORLD);
    memset(data, ++value, BYTES);
    MPI_Win_fence(0, win);
    MPI_Put(data, BYTES, MPI_BYTE, next, at[next], BYTES, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    expect_all("the window", own);
}

static void use_in_new_window(char *own)
{
    MPI_Win win;
    MPI_Win_create(own, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    use_as_target(own, win, 0);
    MPI_Win_free(&win);
}

static void run(const char *name, char *own, long from, long bytes, int file)
{
    MPI_Win created, dynamic;
    stage = name;
    MPI_Win_create(own, BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &created);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_attach(dynamic, own, BYTES);
    use_as_buffer(own);
    use_as_target(own, dynamic, (MPI_Aint)own);
    replace(own + from, bytes, file);
    use_as_buffer(own);
    MPI_Win_attach(dynamic, own, BYTES);
    use_as_target(own, dynamic, (MPI_Aint)own);
    use_in_new_window(own);
    MPI_Win_free(&dynamic);
    MPI_Win_free(&created);
}

int main(void)
{
    char *block, last = 0;
    int file = memfd_create("mapped", 0);
    same("ftruncate", 0, ftruncate(file, HOLE), 0);
    start();
    other = open_window(ALLOCATE, BYTES, MPI_COMM_WORLD);
    run("ordinary memory", mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0, BYTES, -1);
    for (int has_file = 0; has_file < 2; has_file++) {
        block = alloc_mem(BYTES + PAGE);
        char *own = block + -(uintptr_t)block % PAGE;
        has_file ? run("a file in a block", own, HOLE, HOLE, file) : run("a whole block", own, 0, BYTES, -1);
        last = value;
        MPI_Free_mem(block);
        stage = "the next block";
        use_in_new_window(block = alloc_mem(BYTES + PAGE));
        MPI_Free_mem(block);
    }
    /* malloc, which the other set-ups have, gives the file's pages out again. */
    if (strcmp(hint_of(other.win, "ferry_transports"), "shm") == 0)
        same("the file's byte", 0, pread(file, &value, 1, 0) == 1 ? value : -1, last);
    close_window(&other, MPI_COMM_WORLD);
    return finish();
}
