// On an allocated window, operations on predefined types neither allocate nor make a system call:
// they run on a thread that the kernel would kill for one. The target stays outside MPI, where it takes
// no part of a long copy: an origin that waits for such a part yields its core.
// ranks: 2
// needs: shm
#include "check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { N = 100000, AWAY = 1, DONE };
static struct window w;
static _Thread_local long allocations;
static long allocations_seen = -1;

void *__libc_malloc(size_t bytes);
void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }

static void operate(void)
{
    static long data[N], result[N];
    for (int count = 1; count <= N; count *= 10) {
        MPI_Put(data, count, MPI_LONG, 1, 0, count, MPI_LONG, w.win);
        MPI_Get(data, 8 * count, MPI_BYTE, 1, 0, count, MPI_LONG, w.win);
        MPI_Accumulate(data, count, MPI_DOUBLE, 1, 0, count, MPI_DOUBLE, MPI_SUM, w.win);
        MPI_Accumulate(data, count / 2, MPI_DOUBLE_INT, 1, 0, count / 2, MPI_DOUBLE_INT, MPI_MAXLOC, w.win);
        MPI_Get_accumulate(data, count, MPI_LONG, result, count, MPI_LONG, 1, 0, count, MPI_LONG, MPI_MAX, w.win);
        MPI_Fetch_and_op(data, result, MPI_INT, 1, 4, MPI_SUM, w.win);
        MPI_Compare_and_swap(data, data + 1, result, MPI_LONG, 1, 8, w.win);
    }
}

static void *operate_strictly(void *unused)
{
    /* Strict mode would also take the clock away, by which long copies are timed. Some clocks are a system call. */
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_THREAD),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    allocations = 0;
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){5, rules}) == 0) {
        operate();
        allocations_seen = allocations;
    }
    syscall(SYS_exit, 0);
    return unused;
}

int main(void)
{
    pthread_t thread;
    start_threaded();
    w = open_window(ALLOCATE, (N + 1) * sizeof(long), MPI_COMM_WORLD);
    volatile long *state = (long *)w.base + N;
    long seen = 0;
    if (rank == 0) {
        MPI_Win_lock_all(0, w.win);
        while (seen != AWAY) {
            MPI_Get(&seen, 1, MPI_LONG, 1, N * sizeof seen, 1, MPI_LONG, w.win);
            MPI_Win_flush(1, w.win);
        }
        pthread_create(&thread, NULL, operate_strictly, NULL);
        pthread_join(thread, NULL);
        seen = DONE;
        MPI_Put(&seen, 1, MPI_LONG, 1, N * sizeof seen, 1, MPI_LONG, w.win);
        MPI_Win_unlock_all(w.win);
        same("allocations, or -1 for a system call", 0, allocations_seen, 0);
    } else {
        for (*state = AWAY; *state != DONE;)
            nap_ms(1);
    }
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
