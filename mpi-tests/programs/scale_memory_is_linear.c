// Ten times the attached regions or datatype blocks take at most twenty times the heap, which allows
// for a table that has just doubled, and 64 KiB of slack. Requests take at most 1 KiB each.
// ranks: 2
#include "check.h"
#include <malloc.h>

enum { FEW = 2000, MANY = 10 * FEW, SLACK = 64 << 10, REQUEST_BYTES = 1 << 10 };
static long words[2 * MANY];
static MPI_Aint offsets[MANY];
static MPI_Request requests[MANY];
static struct window w;

static long heap(void)
{
    struct mallinfo2 m = mallinfo2();
    return m.uordblks + m.hblkhd;
}

/* Each of these returns the heap at its fullest. */

static long with_regions(int count)
{
    for (int i = 0; i < count; i++)
        MPI_Win_attach(w.win, &words[2 * i], sizeof(long));
    long fullest = heap();
    for (int i = 0; i < count; i++)
        MPI_Win_detach(w.win, &words[2 * i]);
    return fullest;
}

static void expect_offsets_in_words(int count)
{
    for (int i = 0; i < count; i++)
        same("word", i, words[i], offsets[i]), words[i] = -1;
}

static long with_blocks(int count)
{
    MPI_Datatype type;
    MPI_Type_create_hindexed_block(count, 1, offsets, MPI_LONG, &type);
    MPI_Type_commit(&type);
    MPI_Get(words, count, MPI_LONG, 1, w.at[1], 1, type, w.win);
    long fullest = heap();
    MPI_Win_flush(1, w.win);
    MPI_Type_free(&type);
    expect_offsets_in_words(count);
    return fullest;
}

static long with_requests(int count)
{
    for (int i = 0; i < count; i++)
        MPI_Rget(&words[i], 1, MPI_LONG, 1, w.at[1] + offsets[i], 1, MPI_LONG, w.win, &requests[i]);
    long fullest = heap();
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    expect_offsets_in_words(count);
    return fullest;
}

static void expect_linear(const char *what, long (*with)(int count))
{
    with(1); /* This may connect. */
    long idle = heap(), few = with(FEW) - idle, many = with(MANY) - idle;
    CHECK(many <= 20 * labs(few) + SLACK, "%d %s take %ld bytes, and %d take %ld", FEW, what, few, MANY, many);
}

/* How many are still outstanding depends on the target's pace, so two counts cannot be compared. */
static void expect_small_requests(void)
{
    with_requests(1);
    long idle = heap(), many = with_requests(MANY) - idle;
    CHECK(many <= MANY * REQUEST_BYTES, "%d requests take %ld bytes", MANY, many);
}

static void run(int flavor)
{
    w = open_window(flavor, sizeof words, MPI_COMM_WORLD);
    begin_local(w.win);
    for (int i = 0; i < 2 * MANY; i++)
        ((long *)w.base)[i] = i * sizeof(long);
    end_local(w.win);
    if (rank == 0) {
        MPI_Win_lock_all(0, w.win);
        expect_linear("blocks", with_blocks);
        expect_small_requests();
        if (flavor == DYNAMIC)
            expect_linear("regions", with_regions);
        MPI_Win_unlock_all(w.win);
    }
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for (long i = 0; i < MANY; i++) /* scattered, so that they are not one stride */
        offsets[i] = i * i % MANY * 2 * sizeof(long);
    for_each_flavor(FLAVORS, run);
    return finish();
}
