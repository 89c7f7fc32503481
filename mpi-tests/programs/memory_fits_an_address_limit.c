// A first small window maps at most 4 MiB a rank, and freed windows leave only the reserve. Under a
// limit on address space, windows are granted that fit with 4 MiB to spare, whatever came before.
// ranks: 4
// needs: shm
// prints: Cannot allocate memory
#include "check.h"
#include <sys/resource.h>

enum { MIB = 1 << 20, RESERVE = 64 * MIB, MOST = 300 };
static struct window w[MOST];

static void open_and_use(int index, long bytes)
{
    char mark = 1 + rank;
    w[index] = open_window(ALLOCATE, bytes, MPI_COMM_WORLD);
    MPI_Win_fence(0, w[index].win);
    MPI_Put(&mark, 1, MPI_CHAR, (rank + 1) % size, bytes - 1, 1, MPI_CHAR, w[index].win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w[index].win);
    same("last byte", index, ((char *)w[index].base)[bytes - 1], 1 + (rank + size - 1) % size);
}

static void series(int count, long bytes)
{
    for (int i = 0; i < count; i++)
        open_and_use(i, bytes);
    CHECK(ferry_segments() <= (count < 12 ? 12 : 6) * size, "%d segments", ferry_segments());
    for (int i = 0; i < count; i++)
        close_window(&w[i * 7 % count], MPI_COMM_WORLD);
}

int main(void)
{
    struct rlimit old;
    start();
    struct window first = open_window(ALLOCATE, 64, MPI_COMM_WORLD);
    long idle = ferry_mapped_bytes(), baseline = address_space();
    CHECK(idle <= size * 4L * MIB, "a first small window maps %ld bytes", idle);

    stage = "no limit";
    for (long bytes = MIB; bytes <= 256 * MIB; bytes *= 4) {
        series(bytes == MIB ? MOST : 3, bytes);
        CHECK(ferry_mapped_bytes() <= idle + RESERVE, "windows of %ld leave %ld bytes", bytes, ferry_mapped_bytes());
    }
    series(3, 5 * MIB); /* fills the reserve */

    stage = "limit";
    getrlimit(RLIMIT_AS, &old);
    same("setrlimit", 0, setrlimit(RLIMIT_AS, &(struct rlimit){baseline + (120L * size + 4) * MIB, old.rlim_max}), 0);
    for (int count = 1; count <= 6; count++)
        series(count, 120 / count * MIB);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Win_allocate(130 * MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w->base, &w->win) != MPI_SUCCESS, "granted");
    same("bytes mapped after a refusal", 0, ferry_mapped_bytes(), idle);
    series(1, 120 * MIB);
    setrlimit(RLIMIT_AS, &old);
    close_window(&first, MPI_COMM_WORLD);
    return finish();
}
