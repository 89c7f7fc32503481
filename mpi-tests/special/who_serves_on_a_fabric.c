// Prints who serves each of some windows, while the FABRIC_HOSTS (none, second or both) see the first argument
// as /sys/class. The components in further arguments fail on every rank.
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <sched.h>
#include <sys/mount.h>

static int refuse(void) { return -1; }

static void use(MPI_Comm comm, const char *hint)
{
    MPI_Info info;
    MPI_Win win;
    long *base, own = rank;
    int place, ranks;
    MPI_Comm_rank(comm, &place), MPI_Comm_size(comm, &ranks);
    MPI_Info_create(&info);
    if (hint)
        MPI_Info_set(info, hint, "true");
    PMPI_Win_allocate(sizeof(long), 1, info, comm, &base, &win);
    int is_ferrys = strcmp(hint_of(win, "ferry_transports"), "missing") != 0;
    if (rank == 0)
        printf("%s ", hint_of(win, "ferry_transports"));
    CHECK(is_ferrys == (strcmp(hint_of(win, "same_disp_unit"), "false") == 0), "the keys are another component's");
    CHECK(!hint || strcmp(hint_of(win, hint), "true") == 0, "the hint is lost");
    MPI_Info_set(info, "no_locks", "true");
    MPI_Win_set_info(win, info);
    MPI_Win_fence(0, win);
    MPI_Put(&own, 1, MPI_LONG, (place + 1) % ranks, 0, 1, MPI_LONG, win);
    MPI_Win_fence(0, win);
    same("base", 0, *base, ranks == 1 ? rank : (rank + size - 1) % size);
    MPI_Win_free(&win), MPI_Info_free(&info);
}

int main(int argc, char **argv)
{
    enum { SELECT_IN_COMPONENT = 280 };
    MPI_Win win;
    void *base;
    start();
    const char *hosts = getenv("FABRIC_HOSTS");
    if (strcmp(hosts, "both") == 0 || (strcmp(hosts, "second") == 0 && rank % 2))
        CHECK(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) &&
                  !mount(argv[1], "/sys/class", NULL, MS_BIND, NULL),
              "cannot replace /sys/class");
    for (int i = 2; i < argc; i++) {
        char *component = dlsym(RTLD_DEFAULT, argv[i]);
        if (component)
            *(void **)(component + SELECT_IN_COMPONENT) = refuse;
    }
    /* It leaves its info keys to the next window. */
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_SELF, &base, &win), MPI_Win_free(&win);
    use(MPI_COMM_WORLD, NULL);
    use(MPI_COMM_WORLD, NULL);
    use(MPI_COMM_WORLD, "no_locks");
    use(MPI_COMM_SELF, NULL);
    return finish();
}
