// Every kind of window is served by shared memory though the ranks of a host have an IPC namespace
// each, or the kernel refuses System V segments to all of them or to one. No file is left.
// ranks: 4
// needs: no verbs
// with: osc_ferry_alloc_mem=1 btl_vader_single_copy_mechanism=none smsc=^cma -- namespaces
// also: -- refused-to-all
// also: -- refused-to-one
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <errno.h>
#include <sys/shm.h>
#include <unistd.h>

enum { N = 3 << 20 };
static int refusal, files;
static char names[32][64];

int shmget(key_t key, size_t bytes, int flags)
{
    if (refusal && is_in_ferry(__builtin_return_address(0)))
        return errno = refusal, -1;
    return ((typeof(shmget) *)dlsym(RTLD_NEXT, "shmget"))(key, bytes, flags);
}

static void add_to_all(MPI_Win win, const int *own, const MPI_Aint *at, int ranks)
{
    static int ones[N];
    for (int i = 0; i < N; i += 1000)
        ones[i] = 1;
    MPI_Win_fence(0, win);
    for (int target = 0; target < ranks; target++)
        MPI_Accumulate(ones, N, MPI_INT, target, at[target], N, MPI_INT, MPI_SUM, win);
    MPI_Win_fence(0, win);
    for (int i = 0; i < N; i += 1000)
        same("sum", i, own[i], ranks);
}

static void run(int flavor)
{
    struct window w = open_window(flavor, 4 * N, MPI_COMM_WORLD);
    add_to_all(w.win, w.base, w.at, size);
    close_window(&w, MPI_COMM_WORLD);
}

static void note_files(void)
{
    char line[512], *name;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (files < 32 && fgets(line, sizeof line, maps))
        if ((name = strstr(line, "/dev/shm/ferry.")))
            sscanf(name, "%63s", names[files++]);
    fclose(maps);
}

int main(int argc, char **argv)
{
    const char *how = argv[argc - 1];
    MPI_Comm host;
    MPI_Win win;
    int *own, ranks;
    if (strcmp(how, "namespaces") == 0)
        execlp("unshare", "unshare", "--map-current-user", "--ipc", argv[0], "inside", NULL), abort();
    start();
    refusal = strcmp(how, "refused-to-all") == 0 ? EPERM : strcmp(how, "refused-to-one") == 0 && rank == 2 ? ENOSPC : 0;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_SELF, &own, &win), MPI_Win_free(&win);
    for_each_flavor(FLAVORS, run);
    stage = "shared";
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &ranks);
    MPI_Win_allocate_shared(4 * N, 1, MPI_INFO_NULL, host, &own, &win);
    add_to_all(win, own, (MPI_Aint[MAX_RANKS]){0}, ranks);
    note_files();
    CHECK(files > 0 || rank != 2, "no segment is a file");
    MPI_Win_free(&win);
    MPI_Comm_free(&host);
    int status = finish();
    for (int i = 0, tries = 0; i < files; i++) {
        while (access(names[i], F_OK) == 0 && tries++ < 2000) /* It may be a slower rank's. */
            nap_ms(10);
        CHECK(access(names[i], F_OK) != 0, "%s is left", names[i]);
    }
    return status || failures;
}
