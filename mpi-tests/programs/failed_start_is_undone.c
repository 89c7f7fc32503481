// Each step of starting and of mapping peers fails in turn, on one rank. Every rank gets an error,
// nothing of a failed step is left, and the next window works.
// ranks: 3
// needs: shm
// prints: cannot get random numbers
// prints: bytes of shared memory
// prints: cannot start a helper thread
// prints: cannot map the shared memory of another process
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/shm.h>

static const char *broken = "";
static int spared, refused;

/* Whether to refuse this call: ferry made it, to the broken function, after those that are spared. */
static int refuse(const char *name, void *caller)
{
    if (strcmp(name, broken) != 0 || !is_in_ferry(caller) || spared-- > 0)
        return 0;
    refused++;
    errno = ENOMEM;
    return 1;
}

#define OR_REFUSE(name, refusal, ...) \
    (refuse(#name, __builtin_return_address(0)) ? (refusal) : ((typeof(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__))

ssize_t getrandom(void *buffer, size_t bytes, unsigned flags) { return OR_REFUSE(getrandom, -1, buffer, bytes, flags); }
int shmget(key_t key, size_t bytes, int flags) { return OR_REFUSE(shmget, -1, key, bytes, flags); }
void *shmat(int id, const void *address, int flags) { return OR_REFUSE(shmat, (void *)-1, id, address, flags); }
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)
{
    return OR_REFUSE(pthread_create, EAGAIN, thread, attributes, run, argument);
}

/* Rank 1 must be left with that many threads for messages, and that many segments. */
static void fail_step(const char *function, int calls_spared, MPI_Aint allocate, int threads, int segments)
{
    MPI_Win win;
    void *base;
    stage = function;
    broken = rank == 1 ? function : "";
    spared = calls_spared;
    refused = 0;
    int code = allocate ? MPI_Win_allocate(allocate, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win)
                        : MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    broken = "";
    CHECK(code != MPI_SUCCESS, "the window was created");
    if (rank == 1) {
        CHECK(refused > 0, "the step was not reached");
        same("threads", calls_spared, ferry_threads() - threads_named("ferry-huge"), threads);
        same("segments", calls_spared, ferry_segments(), segments);
    }
}

static void use_window(int flavor, MPI_Aint bytes)
{
    struct window w = open_window(flavor, bytes, MPI_COMM_WORLD);
    int next = (rank + 1) % size;
    MPI_Win_fence(0, w.win);
    MPI_Put(&next, 1, MPI_INT, next, w.at[next], 1, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    same("value", 0, *(int *)w.base, rank);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    enum { LARGE = 40 << 20 }; /* needs a second segment */
    start();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    fail_step("getrandom", 1, 0, 0, 0); /* the first call only asks whether it exists */
    fail_step("shmget", 0, 0, 0, 0);
    fail_step("shmat", 0, 0, 0, 0);
    fail_step("getrandom", 1, 0, 0, 0);
    fail_step("getrandom", 2, 0, 0, 0);
    fail_step("pthread_create", 0, 0, 0, 1);
    fail_step("shmat", 0, 0, 1, 1);
    fail_step("shmat", 1, 0, 1, 2);
    use_window(DYNAMIC, 8);
    fail_step("shmget", 0, LARGE, 1, 3);
    fail_step("shmat", 1, LARGE, 1, 3);
    use_window(ALLOCATE, LARGE);
    return finish();
}
