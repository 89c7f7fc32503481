// Puts and gets cost the work requests that they should, and no more. The target is stopped
// meanwhile, so its CPU has no part in them.
// ranks: 2
// needs: verbs
#include "check.h"
#include <signal.h>
#include <unistd.h>

enum { MEDIUM = 5000, LARGE = 20 << 20 };
static struct window w;
static char *data, *back;
static _Thread_local long allocations;

void *__libc_malloc(size_t bytes);
void *malloc(size_t bytes) { return allocations++, __libc_malloc(bytes); }

static void put(int from, int bytes) { MPI_Put(data + from, bytes, MPI_BYTE, 1, w.at[1] + from, bytes, MPI_BYTE, w.win); }

static void flush_expecting(const char *what, long writes, long reads, long registrations)
{
    stage = what;
    MPI_Win_flush(1, w.win);
    same("writes", w.flavor, verbs.writes, writes);
    same("reads", w.flavor, verbs.reads, reads);
    same("registrations", w.flavor, verbs.registrations, registrations);
    same("sends and atomics", w.flavor, verbs.sends + verbs.atomics, 0);
}

static void get_back(const char *what, int bytes, long reads, long registrations)
{
    memset(back, 0, bytes);
    reset_work_counts();
    MPI_Get(back, bytes, MPI_BYTE, 1, w.at[1], bytes, MPI_BYTE, w.win);
    flush_expecting(what, 0, reads, registrations);
    same("difference", w.flavor, memcmp(back, data, bytes), 0);
    reset_work_counts();
}

static void count(void)
{
    reset_work_counts();
    allocations = 0;
    put(0, 8);
    same("allocations", w.flavor, allocations, 0);
    flush_expecting("a small put", 1, 1, 0);
    same("inline", w.flavor, verbs.inline_writes, 1);
    same("posts", w.flavor, verbs.posts, 1);
    get_back("a small get", 8, 1, 0);

    for (int bytes = 8; bytes <= 2048; bytes *= 256) {
        for (int i = 0; i < 64; i++)
            put(i * bytes, bytes);
        flush_expecting("64 puts", 64, 1, 0);
        CHECK(verbs.signalled <= 2 && verbs.posts <= 5, "%ld signalled in %ld posts", verbs.signalled, verbs.posts);
        get_back("their bytes", 64 * bytes, 1 + (bytes > 8), 0);
    }

    MPI_Datatype gapped, rows;
    MPI_Type_vector(MEDIUM, 1, 2, MPI_BYTE, &gapped), MPI_Type_commit(&gapped);
    MPI_Type_vector(40, 600, 1000, MPI_BYTE, &rows), MPI_Type_commit(&rows);
    memset(back, 0, 2 * MEDIUM);
    MPI_Get(back, 1, gapped, 1, w.at[1], MEDIUM, MPI_BYTE, w.win);
    flush_expecting("a get into gaps", 0, 1, 0);
    for (int i = 0; i < 2 * MEDIUM; i++)
        same("scattered", i, back[i], i % 2 ? 0 : data[i / 2]);
    reset_work_counts();
    MPI_Put(back, 1, gapped, 1, w.at[1], MEDIUM, MPI_BYTE, w.win);
    MPI_Put(data, 1, rows, 1, w.at[1], 1, rows, w.win);
    flush_expecting("strided puts", 1 + 40, 1, 0);
    get_back("a medium get", MEDIUM, 1, 0);
    MPI_Type_free(&gapped), MPI_Type_free(&rows);

    long pieces = (LARGE - 1) / verbs.largest_message + 1, regions = verbs.regions;
    put(0, LARGE);
    MPI_Win_flush_local(1, w.win);
    same("registrations left once the buffer is free", w.flavor, verbs.regions, regions);
    flush_expecting("a large put", pieces, 1, 1);
    get_back("a large get", LARGE, pieces, 1);
    same("registrations left", w.flavor, verbs.regions, regions);
}

/* The ranks share their working folder, and a file there says how long to stay stopped. */
static void run(int flavor)
{
    w = open_window(flavor, LARGE, MPI_COMM_WORLD);
    for (int i = 0; i < LARGE; i++)
        data[i] = i % 251 + flavor;
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    if (rank == 0) {
        put(0, 8), MPI_Win_flush(1, w.win); /* connects, and fetches the key */
        fclose(fopen("counting", "w"));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) {
        pid_t self = getpid();
        if (fork() == 0) {
            while (access("counting", F_OK) == 0)
                nap_ms(50);
            _exit(kill(self, SIGCONT));
        }
        raise(SIGSTOP);
    } else {
        nap_ms(200);
        count();
        unlink("counting");
    }
    MPI_Win_unlock_all(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    data = malloc(LARGE), back = malloc(LARGE);
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
