// Every operation that leaves the target's memory, by a byte or by far, small, large or strided,
// gives MPI_ERR_RMA_RANGE through the window's handler, says where, and changes neither side. Valid
// operations around it take effect.
// ranks: 2
// also: osc_ferry_alloc_mem=1
// also: osc_ferry_single_copy=0
// also: mpi_param_check=0
#include "check.h"

enum { N = 200000, PUT = 0, GET, ACCUMULATE, GET_ACCUMULATE, RGET, RGET_ACCUMULATE, KINDS };
static long ones[N + 1], result[N + 1];

static int issue(int kind, int count, int target, MPI_Aint at, int target_count, MPI_Datatype type, MPI_Win win)
{
    MPI_Request request;
    int code;
    switch (kind) {
    case PUT: return MPI_Put(ones, count, MPI_LONG, target, at, target_count, type, win);
    case GET: return MPI_Get(result, count, MPI_LONG, target, at, target_count, type, win);
    case ACCUMULATE: return MPI_Accumulate(ones, count, MPI_LONG, target, at, target_count, type, MPI_SUM, win);
    case GET_ACCUMULATE:
        return MPI_Get_accumulate(ones, count, MPI_LONG, result, count, MPI_LONG, target, at, target_count, type, MPI_SUM, win);
    case RGET: code = MPI_Rget(result, count, MPI_LONG, target, at, target_count, type, win, &request); break;
    default:
        code = MPI_Rget_accumulate(ones, count, MPI_LONG, result, count, MPI_LONG, target, at, target_count, type, MPI_SUM, win, &request);
    }
    /* A request must not succeed without its data. */
    code = code ? code : MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_class("request", code, MPI_ERR_RMA_RANGE);
    return code;
}

/* One of the call and the flush must fail. */
static void expect_refusal(int from_call, int target, MPI_Aint at, long bytes, MPI_Win win)
{
    char text[MPI_MAX_ERROR_STRING], parts[3][48];
    int length, from_flush = MPI_Win_flush(target, win);
    CHECK(!from_call != !from_flush, "the call gave %d and the flush %d", from_call, from_flush);
    same("code", 0, from_call | from_flush, MPI_ERR_RMA_RANGE);
    MPI_Error_string(from_call | from_flush, text, &length);
    sprintf(parts[0], "rank %d", target);
    sprintf(parts[1], "displacement %ld ", (long)at);
    sprintf(parts[2], " %ld bytes", bytes);
    for (int i = 0; i < 3; i++)
        CHECK(strstr(text, parts[i]), "no \"%s\" in: %s", parts[i], text);
}

static void run(int flavor)
{
    struct window w = open_window(flavor, N * sizeof(long), MPI_COMM_WORLD);
    MPI_Datatype strided;
    long valid = 0;
    MPI_Type_vector(N / 2 + 1, 1, 2, MPI_LONG, &strided);
    MPI_Type_commit(&strided);
    for (int i = 0; i <= N; i++)
        ones[i] = 1, result[i] = -7;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, w.win);
    for (int target = 0; target < size; target++) {
        MPI_Aint first = w.at[target], last = first + (N - 1) * sizeof(long);
        const struct { MPI_Aint at; int count, target_count; MPI_Datatype type; } wrong[] = {
            {last + 1, 1, 1, MPI_LONG},      {last, 2, 2, MPI_LONG},       {first, N + 1, N + 1, MPI_LONG},
            {first, N / 2 + 1, 1, strided},  {INT64_MAX - 3, 1, 1, MPI_LONG}, {last + (1L << 32), 1, 1, MPI_LONG},
        };
        for (int k = 0; k < 6 * KINDS; k++) {
            int i = k / KINDS;
            same("accumulate before", k, MPI_Accumulate(ones, 1, MPI_LONG, target, first, 1, MPI_LONG, MPI_SUM, w.win), 0);
            int code = issue(k % KINDS, wrong[i].count, target, wrong[i].at, wrong[i].target_count, wrong[i].type, w.win);
            same("accumulate after", k, MPI_Accumulate(ones, 1, MPI_LONG, target, first, 1, MPI_LONG, MPI_SUM, w.win), 0);
            expect_refusal(code, target, wrong[i].at, wrong[i].count * sizeof(long), w.win);
            valid += 2;
        }
        expect_refusal(MPI_Fetch_and_op(ones, result, MPI_LONG, target, last + 1, MPI_SUM, w.win), target, last + 1, 8, w.win);
        expect_refusal(MPI_Compare_and_swap(ones, ones + 1, result, MPI_LONG, target, last + 8, w.win), target, last + 8, 8, w.win);
    }
    same("unlock", 0, MPI_Win_unlock_all(w.win), MPI_SUCCESS);
    begin_local(w.win);
    for (int i = 0; i < N; i++) {
        same("window", i, ((long *)w.base)[i], i ? 0 : valid);
        same("result", i, result[i], -7);
    }
    end_local(w.win);
    MPI_Type_free(&strided);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
