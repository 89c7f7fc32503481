// Accumulate and fetch-and-op give exact results for float, double, long double, the complex
// types, bool and byte, and for signed MPI_MAX and logical MPI_LAND on ints.
// ranks: 3
#include "check.h"
#include <complex.h>

/* Each rank applies its operand to element 0 by accumulate and to element 1 by fetch-and-op. */
#define TRY(ctype, mpitype, op, initial, operand, expected)                              \
    do {                                                                                 \
        ctype mine = (operand), want = (expected), old, *base = (ctype *)aligned;        \
        base[0] = base[1] = (initial);                                                   \
        MPI_Win_fence(0, w.win);                                                         \
        MPI_Accumulate(&mine, 1, mpitype, 0, disp, 1, mpitype, op, w.win);               \
        MPI_Fetch_and_op(&mine, &old, mpitype, 0, disp + sizeof(ctype), op, w.win);      \
        MPI_Win_fence(0, w.win);                                                         \
        for (int i = 0; rank == 0 && i < 2; i++)                                         \
            CHECK(base[i] == want, #mpitype " " #op " by %s: %Lg%+Lgi, expected %Lg%+Lgi", \
                  i ? "fetch-and-op" : "accumulate", creall(base[i]), cimagl(base[i]),   \
                  creall(want), cimagl(want));                                           \
    } while (0)

static void run(int flavor)
{
    struct window w = open_window(flavor, 96, MPI_COMM_WORLD);
    MPI_Aint disp = -(uintptr_t)w.base % 16;
    void *aligned = (char *)w.base + disp;
    MPI_Bcast(&disp, 1, MPI_AINT, 0, MPI_COMM_WORLD);
    disp += w.at[0];
    TRY(float, MPI_FLOAT, MPI_SUM, 0.5f, rank + 0.25f, 4.25f);
    TRY(double, MPI_DOUBLE, MPI_PROD, 1.5, rank + 2.0, 36.0);
    TRY(double, MPI_DOUBLE, MPI_MIN, -1.0, -2.0 - rank, -4.0);
    TRY(int, MPI_INT, MPI_MAX, -9, rank - 1, 1);
    TRY(int, MPI_INT, MPI_LAND, 1, 2 << rank, 1);
    TRY(long double, MPI_LONG_DOUBLE, MPI_SUM, 1.0L, 0x1p-60L, 1.0L + 3 * 0x1p-60L);
    TRY(float complex, MPI_C_FLOAT_COMPLEX, MPI_SUM, 1, rank + I, 4 + 3 * I);
    TRY(double complex, MPI_C_DOUBLE_COMPLEX, MPI_PROD, 1, 1 + I, -2 + 2 * I);
    TRY(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, MPI_SUM, I, rank - I, 3 - 2 * I);
    TRY(_Bool, MPI_C_BOOL, MPI_LXOR, 0, 1, 1);
    TRY(_Bool, MPI_C_BOOL, MPI_LOR, 0, rank == 2, 1);
    TRY(unsigned char, MPI_BYTE, MPI_BXOR, 0xf1, 1 << rank, 0xf6);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
