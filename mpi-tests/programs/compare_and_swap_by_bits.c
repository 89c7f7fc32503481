// Compare-and-swap takes floating-point types, and compares their bits: a NaN equals itself, the two
// zeros differ, and the padding of a long double does not count.
// beyond the standard
// ranks: 3
#include "check.h"
#include <complex.h>
#include <math.h>

enum { UPDATES = 20 };

static void swap(struct window *w, MPI_Datatype type, int cell, void *new, void *guess, void *found)
{
    MPI_Compare_and_swap(new, guess, found, type, 1, w->at[1] + 16 * cell, w->win);
    MPI_Win_flush(1, w->win);
}

/* Each value is written over bytes that differ from call to call. */
#define COUNT_UP(type, name, cell)                                    \
    do {                                                              \
        volatile type guess, new, found = 0;                          \
        for (int done = 0, tries = 0; done < UPDATES; tries++) {      \
            memset((void *)&guess, tries, sizeof guess);              \
            guess = found, new = guess + 0.5;                         \
            swap(w, name, cell, (void *)&new, (void *)&guess, (void *)&found); \
            done += found == guess;                                   \
        }                                                             \
        MPI_Barrier(MPI_COMM_WORLD);                                  \
        guess = -1;                                                   \
        swap(w, name, cell, (void *)&new, (void *)&guess, (void *)&found); \
        CHECK(found == 0.5 * UPDATES * size, #type " counts to %g", (double)found); \
    } while (0)

static void run(int flavor)
{
    struct window window = open_window(flavor, 16 * 5, MPI_COMM_WORLD), *w = &window;
    double zero = 0, minus_zero = -0.0, nan = NAN, found;
    MPI_Win_lock_all(0, w->win);
    COUNT_UP(float, MPI_FLOAT, 0);
    COUNT_UP(double, MPI_DOUBLE, 1);
    COUNT_UP(long double, MPI_LONG_DOUBLE, 2);
    COUNT_UP(double complex, MPI_C_DOUBLE_COMPLEX, 3);
    if (rank == 0) {
        swap(w, MPI_DOUBLE, 4, &nan, &minus_zero, &found);
        swap(w, MPI_DOUBLE, 4, &nan, &zero, &found);
        CHECK(found == 0, "minus zero was taken for zero");
        swap(w, MPI_DOUBLE, 4, &minus_zero, &nan, &found);
        swap(w, MPI_DOUBLE, 4, &zero, &zero, &found);
        CHECK(found == 0 && signbit(found), "a NaN was not taken for itself");
    }
    MPI_Win_unlock_all(w->win);
    close_window(w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
