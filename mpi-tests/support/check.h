// What every C test shares. A test prints "ok" if no check failed on any rank, and fails unless
// ferry served each window that it created.
#ifndef CHECK_H
#define CHECK_H
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern int rank, size;
extern _Atomic int failures;
/* Named in the report of a failed check. */
extern const char *stage;

#define CHECK(condition, ...) ((condition) ? (void)0 : fail(__VA_ARGS__))
void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void same(const char *what, long index, long long got, long long want);
void expect_class(const char *what, int code, int want);

void start(void);
void start_threaded(void);
/* Finalizes, and returns the exit status. */
int finish(void);
void *alloc_mem(MPI_Aint bytes);
void nap_ms(long ms);
/* The empty group if MPI_COMM_WORLD has no such rank. */
MPI_Group only_rank(int member);

enum { CREATE, ALLOCATE, DYNAMIC, FLAVORS };
/* Runs the flavors before `end`. */
void for_each_flavor(int end, void (*run)(int flavor));

enum { MAX_RANKS = 8 };
struct window {
    MPI_Win win;
    void *base;
    MPI_Aint at[MAX_RANKS]; /* displacement of each rank's first byte; the unit is one byte */
    int flavor;
};

/* A key that open_window() sets to "true", or NULL. */
extern const char *window_hints;
/* Whether the run sets osc_ferry_alloc_mem. If not, open_window() gives malloc's memory to windows. */
int uses_alloc_mem(void);
/* A window of zeros. */
struct window open_window(int flavor, MPI_Aint bytes, MPI_Comm comm);
void close_window(struct window *w, MPI_Comm comm);

/* Collective brackets around loads and stores on the own window. */
void begin_local(MPI_Win win);
void end_local(MPI_Win win);

/* The value of an info key, or "missing". Valid until the thread's next call. */
const char *hint_of(MPI_Win win, const char *key);
/* Whether code at this address belongs to ferry. */
int is_in_ferry(const void *address);
/* How many of this process's threads, and how many of its shared segments, are ferry's. */
int threads_named(const char *name);
int ferry_threads(void);
int ferry_segments(void);
/* How much of those segments it maps, and how much in all. */
long ferry_mapped_bytes(void);
long address_space(void);
/* A figure of /proc/self/smaps_rollup, such as "Rss", in bytes. */
long memory_figure(const char *name);
/* Grows whenever one of those threads runs. */
long ferry_thread_turns(void);

struct socket_list {
    int count;
    struct socket_entry {
        int fd, listens;
        char host[64], port[8]; /* its own address if it listens, and its peer's if not */
    } entries[64];
};
/* The sockets that ferry has open, in the order of their descriptors. */
void ferry_sockets(struct socket_list *list);
/* How many of them do not listen. */
int ferry_connections(void);

extern struct verbs_counts {
    /* Since reset_work_counts(). */
    _Atomic long posts, signalled, fences, writes, inline_writes, reads, sends, atomics, registrations;
    /* Alive now. */
    _Atomic long queue_pairs, regions, remote_bytes;
    _Atomic long largest_message;
    /* Of the last eight writes and the last read, and the last that peers may use with relaxed ordering. */
    _Atomic long write_keys[8], keyed_writes, read_key, relaxed_key;
} verbs;
void reset_work_counts(void);
/* Set the first before any window to hide from ferry that the device is Soft-RoCE. */
extern int poses_as_hardware, is_soft_roce;
/* A count of the imitated device: see mpi-tests/devices/device.c. */
long device_count(const char *name);
/* What the kernel charges against the limit on locked memory, and a way to lower that for good. */
long pinned_bytes(void);
void limit_locked_memory(long bytes);
/* Whether the hosts are joined by verbs, and not by TCP. */
int runs_on_verbs(void);
#endif
