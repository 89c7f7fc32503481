// Before the first window ferry has no thread, segment or progress callback, and it never keeps a
// descriptor. Allocated windows need no helper. The helper sleeps while idle, and nothing polls
// once the last window is gone.
// ranks: 2
// needs: shm
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <glob.h>

static int callbacks;

static int forward(const char *name, void *callback, int change)
{
    callbacks += is_in_ferry(callback) ? change : 0;
    return ((int (*)(void *))dlsym(RTLD_NEXT, name))(callback);
}

int opal_progress_register(void *callback) { return forward("opal_progress_register", callback, 1); }
int opal_progress_unregister(void *callback) { return forward("opal_progress_unregister", callback, -1); }

static long descriptors(void)
{
    glob_t files;
    glob("/proc/self/fd/*", 0, NULL, &files);
    long count = files.gl_pathc;
    globfree(&files);
    return count;
}

static void expect_state(const char *when, int threads, int has_segments, int polls)
{
    stage = when;
    same("threads", 0, ferry_threads(), threads);
    same("has segments", 0, ferry_segments() > 0, has_segments);
    same("progress callbacks", 0, callbacks, polls);
}

int main(void)
{
    start();
    MPI_Barrier(MPI_COMM_WORLD);
    long before = descriptors();
    expect_state("no window yet", 0, 0, 0);
    struct window allocated = open_window(ALLOCATE, 8, MPI_COMM_WORLD);
    expect_state("allocated window", 0, 1, 0);
    for (int round = 0; round < 2; round++) {
        struct window first = open_window(CREATE, 8, MPI_COMM_WORLD), second = open_window(DYNAMIC, 8, MPI_COMM_WORLD);
        nap_ms(100);
        expect_state("two windows with messages", 1, 1, 1);
        long turns = ferry_thread_turns();
        nap_ms(200);
        same("turns of the idle helper", round, ferry_thread_turns(), turns);
        close_window(&first, MPI_COMM_WORLD);
        expect_state("one of them left", 1, 1, 1);
        close_window(&second, MPI_COMM_WORLD);
        expect_state("none left", 1, 1, 0);
    }
    close_window(&allocated, MPI_COMM_WORLD);
    same("descriptors", 0, descriptors(), before);
    return finish();
}
