// A manager spawns one worker after another, and reads each one's window. Once a worker has ended,
// the manager has none of its segments and no connection to it, without a further MPI call.
// ranks: 1
// needs: one host
// with: btl=^uct,ofi,openib btl_tcp_if_include=lo
#include "check.h"

enum { RESULT = 8 << 20, WORKERS = 4, PATIENCE_MS = 20000 };

static void meet(MPI_Comm link, int is_worker, int flavor)
{
    MPI_Comm both;
    char last = 0;
    MPI_Intercomm_merge(link, is_worker, &both);
    struct window w = open_window(flavor, is_worker ? RESULT : 8, both);
    memset(w.base, 9, is_worker ? RESULT : 8);
    MPI_Win_fence(0, w.win);
    MPI_Get(&last, 1, MPI_CHAR, !is_worker, w.at[!is_worker] + (is_worker ? 7 : RESULT - 1), 1, MPI_CHAR, w.win);
    MPI_Win_fence(0, w.win);
    same("last byte", 0, last, 9);
    CHECK(ferry_segments() > 1 || ferry_connections() > 0, "the probes see nothing of the other side");
    close_window(&w, both);
    MPI_Comm_free(&both);
    MPI_Comm_disconnect(&link);
}

int main(int argc, char **argv)
{
    MPI_Comm link;
    start();
    MPI_Comm_get_parent(&link);
    if (link != MPI_COMM_NULL) {
        meet(link, 1, atoi(argv[argc - 1]));
        MPI_Finalize();
        return failures;
    }
    for (int worker = 0; worker < WORKERS; worker++) {
        char flavor[2] = {'0' + (worker + ALLOCATE) % FLAVORS};
        MPI_Comm_spawn(argv[0], (char *[]){flavor, NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &link, MPI_ERRCODES_IGNORE);
        meet(link, 0, atoi(flavor));
        for (int waited = 0; waited < PATIENCE_MS && (ferry_segments() > 1 || ferry_connections() > 0); waited += 10)
            nap_ms(10);
        same("segments after worker", worker, ferry_segments(), 1);
        same("connections after worker", worker, ferry_connections(), 0);
    }
    return finish();
}
