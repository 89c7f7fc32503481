// MPI_MAXLOC and MPI_MINLOC accumulate arrays of all six C pair types, padded ones included;
// on a tie the lower index wins.
// ranks: 3
#include "check.h"

enum { N = 5 };

static int offered(int from, int i) { return (from * from + 1) * (i + 2) % 5; } /* ranks tie at i = 3 */

#define TRY(ctype, mpitype)                                                                     \
    for (int max = 0; max < 2; max++) {                                                         \
        struct { ctype value; int index; } mine[N], *base = w.base;                             \
        memset(mine, 0, sizeof mine);                                                           \
        for (int i = 0; i < N; i++) {                                                           \
            mine[i].value = offered(rank, i);                                                   \
            mine[i].index = 100000 + rank;                                                      \
            base[i].value = max ? -9 : 9;                                                       \
            base[i].index = -1;                                                                 \
        }                                                                                       \
        MPI_Win_fence(0, w.win);                                                                \
        MPI_Accumulate(mine, N, mpitype, 0, w.at[0], N, mpitype, max ? MPI_MAXLOC : MPI_MINLOC, \
                       w.win);                                                                  \
        MPI_Win_fence(0, w.win);                                                                \
        for (int i = 0; rank == 0 && i < N; i++) {                                              \
            int best = 0;                                                                       \
            for (int r = 1; r < size; r++)                                                      \
                if (max ? offered(r, i) > offered(best, i) : offered(r, i) < offered(best, i))  \
                    best = r;                                                                   \
            same(#mpitype " value", i, base[i].value, offered(best, i));                        \
            same(#mpitype " index", i, base[i].index, 100000 + best);                           \
        }                                                                                       \
    }

static void run(int flavor)
{
    struct window w = open_window(flavor, 32 * N + 16, MPI_COMM_WORLD);
    struct window whole = w;
    /* Start at a 16-byte boundary, whatever the window's own alignment. */
    MPI_Aint skip = -(uintptr_t)w.base % 16;
    w.base = (char *)w.base + skip;
    MPI_Bcast(&skip, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    w.at[0] += skip;
    TRY(int, MPI_2INT)
    TRY(float, MPI_FLOAT_INT)
    TRY(double, MPI_DOUBLE_INT)
    TRY(long, MPI_LONG_INT)
    TRY(short, MPI_SHORT_INT)
    TRY(long double, MPI_LONG_DOUBLE_INT)
    close_window(&whole, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
