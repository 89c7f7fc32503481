// What the benchmark programs share. They use standard MPI only, so that every peer runs them, and
// rank 0 prints "name<TAB>value" lines.
#ifndef BENCH_H
#define BENCH_H
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern int rank, size;

void start(int thread_level);
/* Ends the job with the message unless the condition holds. */
void require(int condition, const char *message);
void report(double value, const char *name_format, ...) __attribute__((format(printf, 2, 3)));

/* In seconds. Unlike MPI_Wtime, it works before MPI_Init. */
double now(void);
/* Sorts the values. */
double median(double *values, int count);
/* Collective: the largest of the ranks' values. */
double largest(double value);
/* The median seconds per step, over batches of about `batch_seconds`. If every rank takes the steps
 * together, `comm` is theirs, and if not it is MPI_COMM_SELF. */
double time_step(void (*step)(void), double batch_seconds, MPI_Comm comm);

enum flavour { ALLOCATE, CREATE, DYNAMIC, SHARED };
/* How many of them can span hosts. */
enum { FLAVOURS = SHARED };
extern const char *const flavour_names[];
enum flavour flavour_named(const char *name);

struct window {
    MPI_Win win;
    void *base;
    enum flavour flavour;
};
/* The displacement unit is one byte. */
struct window open_window_on(MPI_Comm comm, enum flavour flavour, MPI_Aint bytes);
/* On MPI_COMM_WORLD. */
struct window open_window(enum flavour flavour, MPI_Aint bytes);
void close_window(struct window *w);
/* Collective: the displacement of the first byte of `target`. */
MPI_Aint first_byte(const struct window *w, int target);
/* Prints the info key ferry_transports, if ferry serves the window. */
void report_transports(MPI_Win win);

/* What this process holds. */
struct usage {
    double heap;     /* bytes from malloc */
    double shared;   /* its share of the resident bytes of System V segments */
    double resident; /* bytes of any kind */
    double mappings, descriptors;
};
struct usage usage(void);
#endif
