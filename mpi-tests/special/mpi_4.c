// What MPI 4.1 adds to windows: large counts, wide displacement units and two info keys. Each
// argument names a call that then moves over 2^31 elements.
#ifndef ENTRY
#include "check.h"
static void widen_units(void) {}
#endif
#include <sys/mman.h>

enum { PUT, GET, ACCUMULATE, GET_ACCUMULATE, RPUT, RGET, RACCUMULATE, RGET_ACCUMULATE, CALLS };
static const char *const names[CALLS] = {"put",  "get",  "accumulate",  "get_accumulate",
                                         "rput", "rget", "raccumulate", "rget_accumulate"};

/* On `n` bytes here and `m` of rank 1. */
static int operate(int call, uint8_t *data, uint8_t *result, MPI_Count n, MPI_Count m, MPI_Win win)
{
    MPI_Datatype t = MPI_UINT8_T;
    MPI_Request r = MPI_REQUEST_NULL;
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
    int code = call == PUT              ? MPI_Put_c(data, n, t, 1, 0, m, t, win)
               : call == GET            ? MPI_Get_c(result, n, t, 1, 0, m, t, win)
               : call == ACCUMULATE     ? MPI_Accumulate_c(data, n, t, 1, 0, m, t, MPI_SUM, win)
               : call == GET_ACCUMULATE ? MPI_Get_accumulate_c(data, n, t, result, n, t, 1, 0, m, t, MPI_SUM, win)
               : call == RPUT           ? MPI_Rput_c(data, n, t, 1, 0, m, t, win, &r)
               : call == RGET           ? MPI_Rget_c(result, n, t, 1, 0, m, t, win, &r)
               : call == RACCUMULATE    ? MPI_Raccumulate_c(data, n, t, 1, 0, m, t, MPI_SUM, win, &r)
                                        : MPI_Rget_accumulate_c(data, n, t, result, n, t, 1, 0, m, t, MPI_SUM, win, &r);
    MPI_Wait(&r, MPI_STATUS_IGNORE);
    MPI_Win_unlock(1, win);
    return code;
}

static uint8_t *zeros(MPI_Count n, int will_be_written)
{
    uint8_t *bytes = mmap(NULL, n, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (will_be_written) /* only to make first touch faster */
        madvise(bytes, n, MADV_HUGEPAGE);
    return bytes;
}

static void moves_all(int call, MPI_Count n)
{
    const int kind = call % RPUT, fetches = kind == GET || kind == GET_ACCUMULATE;
    const MPI_Count marks[] = {0, n / 2, n - 1};
    uint8_t *data = zeros(n, rank == 1), *result = zeros(n, 1);
    MPI_Win win;
    for (int i = 0; i < 3; i++)
        data[marks[i]] = rank == 0 ? 1 + i : 10;
    MPI_Win_create(data, rank == 1 ? n : 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (rank == 0)
        operate(call, data, result, n, n, win);
    MPI_Win_free(&win);
    for (int i = 0; i < 3; i++)
        if (rank == 0)
            same("result", marks[i], result[marks[i]], fetches ? 10 : 0);
        else
            same("target", marks[i], data[marks[i]], (kind == PUT ? 0 : 10) + (kind == GET ? 0 : 1 + i));
    munmap(data, n), munmap(result, n);
}

/* The low 32 bits of these counts would be in range. */
static void sees_the_whole_count(int call, MPI_Win win)
{
    const MPI_Count n = (1L << 32) + 1;
    uint8_t data = 0, result;
    char text[MPI_MAX_ERROR_STRING];
    int length, code = operate(call, &data, &result, n, n, win);
    expect_class("a long access", code, MPI_ERR_RMA_RANGE);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, "4294967297 bytes"), "the error is: %s", text);
    code = call % RPUT == GET ? operate(call, &data, &result, 1, n, win) : operate(call, &data, &result, n, 1, win);
    expect_class("a long source", code, MPI_ERR_TYPE);
}

static void expect_hint(MPI_Win win, const char *key, const char *want)
{
    CHECK(strcmp(hint_of(win, key), want) == 0, "%s is %s, expected %s", key, hint_of(win, key), want);
}

static void set_hint(MPI_Win win, const char *key, const char *value, const char *want)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    MPI_Win_set_info(win, info);
    MPI_Info_free(&info);
    expect_hint(win, key, want);
}

int main(int argc, char **argv)
{
    MPI_Aint bytes, unit = -1;
    MPI_Win win;
    void *base;
    start();
    widen_units();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Win_allocate_c(8, rank ? (1L << 32) + 8 : 8, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    CHECK(code != MPI_SUCCESS, "a displacement unit over 2^31 was accepted");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);

    MPI_Win_allocate_c(8, INT32_MAX, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_shared_query_c(win, rank, &bytes, &unit, &base);
    same("displacement unit", 0, unit, INT32_MAX);
    expect_hint(win, "mpi_accumulate_granularity", "0");
    set_hint(win, "mpi_accumulate_granularity", "4096", "4096");
    set_hint(win, "mpi_accumulate_granularity", "-1", "0");
    expect_hint(win, "mpi_memory_alloc_kinds", "mpi,system");
    set_hint(win, "mpi_memory_alloc_kinds", "cuda", "mpi,system");
#if MPI_VERSION >= 4
    MPI_Datatype large;
    MPI_Type_contiguous_c(1, MPI_AINT, &large), MPI_Type_commit(&large);
    MPI_Win_lock_all(0, win);
    expect_class("a derived type", MPI_Fetch_and_op(&unit, &bytes, large, 1, 0, MPI_SUM, win), MPI_ERR_TYPE);
    MPI_Win_unlock_all(win);
    MPI_Type_free(&large);
#endif
    for (int call = 0; call < CALLS; call++) {
        stage = names[call];
        sees_the_whole_count(call, win);
        moves_all(call, 5);
        for (int i = 1; i < argc; i++)
            if (strcmp(argv[i], stage) == 0)
                moves_all(call, (1L << 31) + 5);
    }
    MPI_Win_free(&win);
    return finish();
}
