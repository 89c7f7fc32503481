// Each case is a race if `racy` is set, and otherwise its legal twin. It runs on three ranks and a
// window of zeros. The comment before it gives the title of its report, and "// !" marks the lines
// that the report must name.
#ifndef CASES_H
#define CASES_H
#include "check.h"

struct race {
    const char *name;
    void (*run)(int racy);
};
/* Each list ends with zeros. */
extern const struct race conflicts[], buffers[], stores[], assertions[], order[], loads[];
#define CASE(function) {#function, function}

extern struct window w;
/* The window's words on this rank. */
extern volatile int *own;
enum { WORDS = 64, TARGET = 1 };
#define AT(word) (w.at[TARGET] + (word) * (MPI_Aint)sizeof(int))
#define PUT(from, word) MPI_Put(from, 1, MPI_INT, TARGET, AT(word), 1, MPI_INT, w.win)
#define GET(to, word) MPI_Get(to, 1, MPI_INT, TARGET, AT(word), 1, MPI_INT, w.win)
#define ADD(from, type, at) MPI_Accumulate(from, 1, type, TARGET, at, 1, type, MPI_SUM, w.win)
#define FENCE(modes) MPI_Win_fence(modes, w.win)
#define FLUSH() MPI_Win_flush(TARGET, w.win)
#define BARRIER() MPI_Barrier(MPI_COMM_WORLD)

extern const int one;
/* Ranks 0 and 2, and rank 1. */
extern MPI_Group origins, target;
#endif
