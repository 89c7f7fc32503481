// While rank 0, outside MPI, pins its window for rank 1, it serves rank 2. A child gets none of the
// pinned pages.
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = 2 << 20, PAGE = 4096, LAST = BYTES / sizeof(long) - 1 };

static int has_pages_kept_from_children(void)
{
    char line[512];
    int found = 0;
    FILE *file = fopen("/proc/self/smaps", "r");
    for (long kib = 0; fgets(line, sizeof line, file); sscanf(line, "Size: %ld", &kib))
        found |= strncmp(line, "VmFlags:", 8) == 0 && strstr(line, " dc") && kib == BYTES >> 10;
    fclose(file);
    return found;
}

int main(void)
{
    _Atomic long *(*count)(const char *) = dlsym(RTLD_DEFAULT, "count");
    static long data[BYTES / sizeof(long)] = {[0] = 5};
    volatile long *own = aligned_alloc(PAGE, BYTES);
    long one = 1, old;
    MPI_Win win;
    start();
    own[0] = own[LAST] = 0;
    *count("holds pinning") = rank == 0;
    MPI_Win_create((void *)own, BYTES, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_lock_all(0, win);
    if (rank == 0) {
        while (!*count("held"))
            nap_ms(1);
        MPI_Send(NULL, 0, MPI_INT, 2, 0, MPI_COMM_WORLD);
        while (own[LAST] != 2)
            nap_ms(1);
        *count("holds pinning") = 0;
    } else if (rank == 1) {
        MPI_Put(data, LAST, MPI_LONG, 0, 0, LAST, MPI_LONG, win);
    } else {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < 2; i++)
            MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, LAST, MPI_SUM, win), MPI_Win_flush(0, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        same("the put", 0, own[0], 5);
        CHECK(has_pages_kept_from_children(), "a child would get the pinned pages");
        pid_t child = fork();
        if (child == 0)
            _exit(!malloc(100));
        int status = -1;
        waitpid(child, &status, 0);
        same("the child's status", 0, status, 0);
    }
    MPI_Win_free(&win);
    return finish();
}
