// Every predefined operation gives what C computes, on every predefined C and Fortran type that it
// is valid for, at an odd address, by accumulate, get-accumulate and fetch-and-op.
// ranks: 2
#include "check.h"
#include <complex.h>
#include <stdbool.h>

enum { N = 67, ODD = 3, ROOM = 32 * N + ODD };
static struct window w;
static int host_accepts_type;

/* Small, of both signs, with zeros and ties; unsigned types see their highest bit set. */
static int sample(int i, int salt) { return (i * 7 + salt * (i / 3)) % 9 - 4; }

/* Applies `operands` to a target that holds `before`. Leaves what was fetched in `fetched`, and what
 * the target then holds in `after`. */
static void apply(int how, MPI_Datatype type, MPI_Op op, size_t bytes, const void *before, const void *operands,
                  void *fetched, void *after)
{
    MPI_Aint at = w.at[1 - rank] + ODD, step = bytes / N;
    memcpy((char *)w.base + ODD, before, bytes);
    memcpy(fetched, before, how == 0 ? bytes : 0);
    MPI_Win_fence(0, w.win);
    if (how == 0)
        MPI_Accumulate(operands, N, type, 1 - rank, at, N, type, op, w.win);
    else if (how == 1)
        MPI_Get_accumulate(operands, N, type, fetched, N, type, 1 - rank, at, N, type, op, w.win);
    for (int i = 0; how == 2 && i < N; i++)
        MPI_Fetch_and_op((char *)operands + i * step, (char *)fetched + i * step, type, 1 - rank, at + i * step, op, w.win);
    MPI_Win_fence(0, w.win);
    memcpy(after, (char *)w.base + ODD, bytes);
}

/* The host's bindings refuse some valid types before ferry is called, except in fetch-and-op. */
#define TRY(T, type, op, make, equal, result)                                                      \
    for (int how = host_accepts_type ? 0 : 2; how < 3; how++) {                                    \
        T before[N], operands[N], fetched[N] = {0}, after[N];                                      \
        for (int i = 0; i < N; i++) {                                                              \
            before[i] = make(T, i, 1);                                                             \
            operands[i] = make(T, i, 5);                                                           \
        }                                                                                          \
        apply(how, type, op, sizeof before, before, operands, fetched, after);                     \
        for (int i = 0; i < N; i++) {                                                              \
            T a = before[i], b = operands[i], want = (result);                                     \
            (void)b;                                                                               \
            CHECK(equal(after[i], want) && equal(fetched[i], a), #type " " #op ", way %d, [%d]", how, i); \
        }                                                                                          \
    }

#define PLAIN(T, i, salt) (T) sample(i, salt)
#define THIRDS(T, i, salt) (T) sample(i, salt) / 3
#define TRUTH(T, i, salt) (T)(sample(i, salt) > 0)
#define POINT(T, i, salt) (T)(sample(i, salt) + I * sample(i + 1, salt))
#define PAIR(T, i, salt) (T){sample(i, salt), (i + salt) % 3}
#define EQUAL(x, y) ((x) == (y))
#define EQUAL_PAIRS(x, y) ((x).value == (y).value && (x).index == (y).index)

#define ADDING(T, type, make)                \
    TRY(T, type, MPI_SUM, make, EQUAL, a + b) \
    TRY(T, type, MPI_PROD, make, EQUAL, a * b) \
    TRY(T, type, MPI_REPLACE, make, EQUAL, b)
#define NUMBER(T, type, make)                        \
    ADDING(T, type, make)                            \
    TRY(T, type, MPI_MAX, make, EQUAL, a > b ? a : b) \
    TRY(T, type, MPI_MIN, make, EQUAL, a < b ? a : b)
#define BITS(T, type)                           \
    TRY(T, type, MPI_BAND, PLAIN, EQUAL, a & b) \
    TRY(T, type, MPI_BOR, PLAIN, EQUAL, a | b)  \
    TRY(T, type, MPI_BXOR, PLAIN, EQUAL, a ^ b)
#define LOGIC(T, type, make)                    \
    TRY(T, type, MPI_LAND, make, EQUAL, a && b) \
    TRY(T, type, MPI_LOR, make, EQUAL, a || b)  \
    TRY(T, type, MPI_LXOR, make, EQUAL, !a != !b)
#define FORTRAN_INTEGER(T, type) NUMBER(T, type, PLAIN) BITS(T, type)
#define INTEGER(T, type) FORTRAN_INTEGER(T, type) LOGIC(T, type, PLAIN)
#define BEST(is_better) ((is_better) || (a.value == b.value && b.index < a.index) ? b : a)
#define LOCATED(V, X, type)                                                      \
    {                                                                            \
        typedef struct { V value; X index; } pair;                               \
        TRY(pair, type, MPI_MAXLOC, PAIR, EQUAL_PAIRS, BEST(b.value > a.value))  \
        TRY(pair, type, MPI_MINLOC, PAIR, EQUAL_PAIRS, BEST(b.value < a.value))  \
        TRY(pair, type, MPI_REPLACE, PAIR, EQUAL_PAIRS, b)                       \
    }

static void integers(void)
{
    INTEGER(signed char, MPI_SIGNED_CHAR) INTEGER(unsigned char, MPI_UNSIGNED_CHAR)
    INTEGER(short, MPI_SHORT) INTEGER(int, MPI_INT) INTEGER(unsigned, MPI_UNSIGNED)
    INTEGER(long, MPI_LONG) INTEGER(unsigned long, MPI_UNSIGNED_LONG)
    INTEGER(long long, MPI_LONG_LONG) INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG)
    INTEGER(int8_t, MPI_INT8_T) INTEGER(int16_t, MPI_INT16_T) INTEGER(int32_t, MPI_INT32_T) INTEGER(int64_t, MPI_INT64_T)
    INTEGER(uint8_t, MPI_UINT8_T) INTEGER(uint32_t, MPI_UINT32_T) INTEGER(uint64_t, MPI_UINT64_T)
    INTEGER(unsigned short, MPI_UNSIGNED_SHORT) INTEGER(uint16_t, MPI_UINT16_T)
    FORTRAN_INTEGER(MPI_Aint, MPI_AINT) FORTRAN_INTEGER(MPI_Offset, MPI_OFFSET) FORTRAN_INTEGER(MPI_Count, MPI_COUNT)
    FORTRAN_INTEGER(MPI_Fint, MPI_INTEGER) FORTRAN_INTEGER(int8_t, MPI_INTEGER1) FORTRAN_INTEGER(int16_t, MPI_INTEGER2)
    FORTRAN_INTEGER(int32_t, MPI_INTEGER4) FORTRAN_INTEGER(int64_t, MPI_INTEGER8)
    BITS(unsigned char, MPI_BYTE)
    LOGIC(bool, MPI_C_BOOL, TRUTH) LOGIC(bool, MPI_CXX_BOOL, TRUTH) LOGIC(MPI_Fint, MPI_LOGICAL, TRUTH)
    LOGIC(int8_t, MPI_LOGICAL1, TRUTH) LOGIC(int16_t, MPI_LOGICAL2, TRUTH) LOGIC(int32_t, MPI_LOGICAL4, TRUTH)
    LOGIC(int64_t, MPI_LOGICAL8, TRUTH)
}

/* Some builds of Open MPI have only the type's name. In those, 6.0 refuses it in fetch-and-op too. */
static int reaches_ferry(MPI_Datatype type)
{
    int bytes;
    char room[32];
    MPI_Type_size(type, &bytes);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    int code = MPI_Fetch_and_op(NULL, room, type, MPI_PROC_NULL, 0, MPI_NO_OP, w.win);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_ARE_FATAL);
    return bytes > 0 && (OMPI_MAJOR_VERSION < 6 || code == MPI_SUCCESS);
}

static void others(void)
{
    NUMBER(float, MPI_FLOAT, THIRDS) NUMBER(double, MPI_DOUBLE, THIRDS) NUMBER(long double, MPI_LONG_DOUBLE, THIRDS)
    NUMBER(float, MPI_REAL, THIRDS) NUMBER(double, MPI_DOUBLE_PRECISION, THIRDS)
    NUMBER(float, MPI_REAL4, THIRDS) NUMBER(double, MPI_REAL8, THIRDS)
    ADDING(float complex, MPI_C_FLOAT_COMPLEX, POINT) ADDING(double complex, MPI_C_DOUBLE_COMPLEX, POINT)
    ADDING(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, POINT) ADDING(float complex, MPI_C_COMPLEX, POINT)
    ADDING(float complex, MPI_CXX_FLOAT_COMPLEX, POINT) ADDING(double complex, MPI_CXX_DOUBLE_COMPLEX, POINT)
    ADDING(long double complex, MPI_CXX_LONG_DOUBLE_COMPLEX, POINT)
    ADDING(float complex, MPI_COMPLEX, POINT) ADDING(double complex, MPI_DOUBLE_COMPLEX, POINT)
    ADDING(float complex, MPI_COMPLEX8, POINT) ADDING(double complex, MPI_COMPLEX16, POINT)
    LOCATED(short, int, MPI_SHORT_INT) LOCATED(int, int, MPI_2INT) LOCATED(long, int, MPI_LONG_INT)
    LOCATED(float, int, MPI_FLOAT_INT) LOCATED(double, int, MPI_DOUBLE_INT) LOCATED(long double, int, MPI_LONG_DOUBLE_INT)
    LOCATED(MPI_Fint, MPI_Fint, MPI_2INTEGER) LOCATED(float, float, MPI_2REAL) LOCATED(double, double, MPI_2DOUBLE_PRECISION)

    MPI_Datatype kind_int, kind_real, kind_wide, kind_complex;
    MPI_Type_create_f90_integer(4, &kind_int);
    MPI_Type_create_f90_real(12, MPI_UNDEFINED, &kind_real);
    MPI_Type_create_f90_real(17, MPI_UNDEFINED, &kind_wide);
    MPI_Type_create_f90_complex(12, MPI_UNDEFINED, &kind_complex);
    FORTRAN_INTEGER(int16_t, kind_int) NUMBER(double, kind_real, THIRDS) NUMBER(long double, kind_wide, THIRDS)
    ADDING(double complex, kind_complex, POINT)

    host_accepts_type = 0;
    if (OMPI_MAJOR_VERSION < 6 || reaches_ferry(MPI_REAL16)) {
        NUMBER(_Float128, MPI_REAL16, THIRDS)
    }
    if (reaches_ferry(MPI_COMPLEX32)) {
        ADDING(_Float128 complex, MPI_COMPLEX32, POINT)
    }
}

static void run(int flavor)
{
    w = open_window(flavor, ROOM, MPI_COMM_WORLD);
    host_accepts_type = 1;
    integers();
    others();
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
