// Rank 1 is killed in the middle of puts and gets of every size. Rank 0 gets errors, and is left with
// no queue pair, no registration of its buffers and no descriptor for it.
#include "check.h"
#include <glob.h>
#include <signal.h>
#include <unistd.h>

enum { N = 1 << 20 };

static int descriptors(void)
{
    glob_t links;
    int count = 0;
    glob("/proc/self/fd/*", 0, NULL, &links);
    for (size_t i = 0; i < links.gl_pathc; i++) {
        char target[100] = "";
        count += readlink(links.gl_pathv[i], target, sizeof target - 1) > 0 && strstr(target, "infiniband");
    }
    globfree(&links);
    return count;
}

int main(void)
{
    static char data[N], back[N];
    struct socket_list before, after;
    MPI_Request request;
    int code = 0;
    start();
    struct window w = open_window(CREATE, 2 * N, MPI_COMM_WORLD);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    long regions = verbs.regions, open = descriptors();
    ferry_sockets(&before);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        while (!((volatile char *)w.base)[N - 1])
            nap_ms(1);
        raise(SIGKILL);
    }
    memset(data, 1, N);
    MPI_Win_lock_all(0, w.win);
    while (!code) {
        for (int bytes = N; bytes; bytes /= 16)
            MPI_Put(data, bytes, MPI_BYTE, 1, 0, bytes, MPI_BYTE, w.win);
        code = MPI_Rget(back, N, MPI_BYTE, 1, N, N, MPI_BYTE, w.win, &request);
        code = code ? code : MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    expect_class("request", code, MPI_ERR_OTHER);
    MPI_Put(data, 8, MPI_BYTE, 1, 0, 8, MPI_BYTE, w.win);
    expect_class("flush", MPI_Win_flush(1, w.win), MPI_ERR_OTHER);
    expect_class("unlock", MPI_Win_unlock_all(w.win), MPI_ERR_OTHER);
    for (int tries = 0; verbs.queue_pairs && tries < 3000; tries++)
        nap_ms(10);
    ferry_sockets(&after);
    same("queue pairs", 0, verbs.queue_pairs, 0);
    CHECK(verbs.regions <= regions, "%ld registrations, up from %ld", verbs.regions, regions);
    same("RDMA descriptors", 0, descriptors(), open);
    same("sockets", 0, after.count, before.count);
    printf(failures ? "failed\n" : "content\n");
    fflush(stdout);
    nap_ms(200000);
    return 1;
}
