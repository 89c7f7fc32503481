// Rank 1 is lost in the middle of traffic, holding a lock on rank 0: it is killed, its connections
// are reset, or its host is cut off. Every call that depends on it fails and names it; nothing
// hangs; and ranks 0 and 2 go on working together.
#include "check.h"
#include <signal.h>
#include <sys/socket.h>
#include <time.h>

enum { N = 1 << 20 };
static int data[N], is_remote;

static void expect_loss(const char *what, int code, const char *names)
{
    char text[MPI_MAX_ERROR_STRING];
    int length;
    expect_class(what, code, MPI_ERR_OTHER);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, names), "%s: %s", what, text);
}

/* It is nearly always holding a stripe of rank 0, if it maps that. */
static void die_accumulating(MPI_Win mapped)
{
    timer_t timer;
    timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL}, &timer);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 20000000}, NULL);
    for (;;)
        MPI_Accumulate(data, 4096, MPI_LONG_DOUBLE, 0, 0, 4096, MPI_LONG_DOUBLE, MPI_SUM, mapped);
}

static void vanish(const char *how, MPI_Win mapped)
{
    struct socket_list ferrys;
    struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    if (strcmp(how, "kill") == 0)
        die_accumulating(mapped);
    if (strcmp(how, "partition") == 0) {
        same("ip", 0, system("ip address flush dev eth1"), 0);
        return;
    }
    ferry_sockets(&ferrys);
    for (int i = 0; i < ferrys.count; i++) /* this aborts a connection, and closes a listener */
        connect(ferrys.entries[i].fd, &nowhere, sizeof nowhere);
}

static void depend_on_rank_1(MPI_Win traffic, MPI_Win active)
{
    const char *lost = "rank 1 is lost: ";
    MPI_Request request;
    int code = 0;
    while (!code) {
        code = MPI_Accumulate(data, N, MPI_INT, 1, 0, N, MPI_INT, MPI_SUM, traffic);
        code = code ? code : MPI_Win_flush(1, traffic);
    }
    expect_loss("flush", code, lost);
    expect_loss("second flush", MPI_Win_flush_all(traffic), lost);
    code = MPI_Rget(data, 1, MPI_INT, 1, 0, 1, MPI_INT, traffic, &request);
    expect_loss("request", code ? code : MPI_Wait(&request, MPI_STATUS_IGNORE), lost);
    expect_loss("unlock", MPI_Win_unlock_all(traffic), lost);
    expect_loss("start", MPI_Win_start(only_rank(1), 0, active), lost);
    MPI_Win_post(only_rank(1), 0, active);
    expect_loss("wait", MPI_Win_wait(active), lost);
}

static void work_together(MPI_Win traffic)
{
    int value = 0;
    MPI_Win_lock_all(0, traffic);
    MPI_Put(&size, 1, MPI_INT, 2 - rank, 0, 1, MPI_INT, traffic);
    same("flush to a live rank", 0, MPI_Win_flush_all(traffic), MPI_SUCCESS);
    MPI_Get(&value, 1, MPI_INT, 2 - rank, 0, 1, MPI_INT, traffic);
    same("unlock", 0, MPI_Win_unlock_all(traffic), MPI_SUCCESS);
    same("value", 0, value, size);
}

int main(int argc, char **argv)
{
    struct window w[4];
    start();
    for (int i = 0; i < 4; i++) {
        w[i] = open_window(i < 3 ? CREATE : ALLOCATE, sizeof data, MPI_COMM_WORLD);
        MPI_Win_set_errhandler(w[i].win, MPI_ERRORS_RETURN);
    }
    MPI_Win traffic = w[0].win, active = w[1].win, locked = w[2].win, mapped = w[3].win;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, mapped);
    is_remote = strcmp(hint_of(traffic, "ferry_transports"), "shm") != 0;
    if (rank == 1)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, locked);
    if (rank % 2 == 0) {
        MPI_Win_lock_all(0, traffic);
        MPI_Put(data, 1, MPI_INT, 1, 0, 1, MPI_INT, traffic);
        MPI_Win_flush(1, traffic);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        nap_ms(100);
        vanish(argv[argc - 1], mapped);
    } else if (rank != 3) {
        depend_on_rank_1(traffic, active);
        work_together(traffic);
        same("accumulate", 0, MPI_Accumulate(data, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, mapped), MPI_SUCCESS);
        /* A lock that was held over the network is released. A mapped one cannot be. */
        int code = MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, locked);
        is_remote ? same("lock", 0, code, MPI_SUCCESS) : expect_loss("lock", code, "rank 1 is lost: ");
    }
    expect_loss("fence", MPI_Win_fence(0, active), " is lost: ");
    if (!failures)
        printf("content\n");
    fflush(stdout);
    nap_ms(200000); /* the others would take an exit for a second loss */
    return 1;
}
