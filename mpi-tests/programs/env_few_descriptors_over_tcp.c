// Rank 1 has one more descriptor to spare at each attempt to create a window, which fails on every
// rank and names the cause until there are enough. With none to spare for its connection, rank 1 gets
// an error that names the cause.
// ranks: 2
// needs: tcp
// prints: Too many open files
#include "check.h"
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { LIMIT = 128 };
static int hoard[LIMIT], hoarded;

static void take_all_descriptors(void)
{
    while (rank == 1 && (hoard[hoarded] = open("/dev/null", O_RDONLY)) >= 0)
        hoarded++;
}

static void give_back(int count)
{
    while (count-- > 0 && hoarded > 0)
        close(hoard[--hoarded]);
}

static MPI_Win create_with_fewest_descriptors(void)
{
    MPI_Win win;
    void *base;
    int refusals = 0;
    take_all_descriptors();
    while (MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win) != MPI_SUCCESS) {
        give_back(1);
        if (++refusals == LIMIT)
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    CHECK(refusals > 0, "a window was created without descriptors");
    return win;
}

static void fail_to_connect(MPI_Win win)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;
    take_all_descriptors();
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    int code = MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    expect_class("lock", code, MPI_ERR_OTHER);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, "Too many open files"), "lock: %s", text);
}

int main(void)
{
    int ranks[MAX_RANKS];
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, MPI_COMM_WORLD); /* Open MPI connects now */
    /* The hard limit too, since ferry would raise the soft one. */
    same("setrlimit", 0, setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}), 0);
    MPI_Win win = create_with_fewest_descriptors();
    if (rank == 1)
        fail_to_connect(win);
    give_back(LIMIT);
    return finish(); /* the window cannot be freed, having lost a rank */
}
