// The mapped regions of a dynamic window keep their bounds, to the byte, and lose them when they are
// detached. One operation may span several regions, shared or not, and never overtakes another. Regions
// that come and go do not fill the origin's address space.
// ranks: 2
// needs: shm
#include "check.h"

enum { REGIONS = 20000, LONG = 80 << 20 };
static MPI_Win win;

/* Rank 1's. */
static MPI_Aint address_of(void *base)
{
    MPI_Aint address = (MPI_Aint)base;
    MPI_Bcast(&address, 1, MPI_AINT, 1, MPI_COMM_WORLD);
    return address;
}

static void put(const char *what, char value, MPI_Aint at, int count, MPI_Datatype type, int class)
{
    char data[64];
    int bytes;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Type_size(type, &bytes);
        int code = MPI_Put(memset(data, value, sizeof data), count * bytes, MPI_BYTE, 1, at, count, type, win);
        expect_class(what, code ? code : MPI_Win_flush(1, win), class);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void bounds(void)
{
    char *block = memset(alloc_mem(64), '.', 64), private[] = "....";
    MPI_Datatype apart, mixed;
    MPI_Win_attach(win, block + 4, 4), MPI_Win_attach(win, block + 8, 4), MPI_Win_attach(win, block + 16, 4);
    MPI_Win_attach(win, private, 4);
    MPI_Aint at = address_of(block), both[] = {at + 19, address_of(private)};
    MPI_Type_vector(2, 1, 8, MPI_BYTE, &apart), MPI_Type_commit(&apart);
    MPI_Type_create_hindexed_block(2, 1, both, MPI_BYTE, &mixed), MPI_Type_commit(&mixed);
    put("adjacent regions", 'a', at + 4, 8, MPI_BYTE, MPI_SUCCESS);
    put("over a gap", 'b', at + 9, 1, apart, MPI_SUCCESS);
    put("shared and private", 'c', 0, 1, mixed, MPI_SUCCESS);
    put("a byte before", 'x', at + 3, 2, MPI_BYTE, MPI_ERR_RMA_RANGE);
    put("a byte behind", 'x', at + 11, 2, MPI_BYTE, MPI_ERR_RMA_RANGE);
    put("a block in a gap", 'x', at + 6, 1, apart, MPI_ERR_RMA_RANGE);
    put("before the detach", 'd', at + 16, 1, MPI_BYTE, MPI_SUCCESS);
    MPI_Win_detach(win, block + 16);
    put("after the detach", 'x', at + 16, 1, MPI_BYTE, MPI_ERR_RMA_RANGE);
    CHECK(rank == 0 || (!memcmp(block, "....aaaaabaa....db.c.", 21) && !strcmp(private, "c...")), "%.21s %s", block, private);

    MPI_Win_attach(win, block + 19, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Accumulate("ee", 2, MPI_BYTE, 1, 0, 1, mixed, MPI_REPLACE, win);
        MPI_Accumulate("f", 1, MPI_BYTE, 1, at + 19, 1, MPI_BYTE, MPI_REPLACE, win);
        MPI_Win_flush(1, win);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    same("the later accumulate", 0, block[19], rank ? 'f' : '.');
    MPI_Win_detach(win, block + 4), MPI_Win_detach(win, block + 8), MPI_Win_detach(win, block + 19);
    MPI_Win_detach(win, private);
    MPI_Type_free(&apart), MPI_Type_free(&mixed), MPI_Free_mem(block);
}

/* Rank 0 keeps adding to one region while rank 1's table grows and shrinks around it. */
static void changing_table(void)
{
    static long *regions[REGIONS];
    long *counter = memset(alloc_mem(8), 0, 8), one = 1, added = 0;
    MPI_Request done;
    MPI_Win_attach(win, counter, 8);
    MPI_Aint at = address_of(counter);
    for (int i = 0; rank == 1 && i < REGIONS; i++)
        MPI_Win_attach(win, regions[i] = alloc_mem(8 + i % 100), 8 + i % 100);
    for (int i = 0; rank == 1 && i < REGIONS; i++)
        MPI_Win_detach(win, regions[i]), MPI_Free_mem(regions[i]);
    MPI_Ibarrier(MPI_COMM_WORLD, &done);
    for (int is_done = 0; !is_done; MPI_Test(&done, &is_done, MPI_STATUS_IGNORE))
        if (rank == 0)
            added += !MPI_Accumulate(&one, 1, MPI_LONG, 1, at, 1, MPI_LONG, MPI_SUM, win) && !MPI_Win_flush(1, win);
    MPI_Bcast(&added, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    same("counter", 0, *counter, rank ? added : 0);
    MPI_Win_detach(win, counter), MPI_Free_mem(counter);
}

static void passing_regions(void)
{
    for (int round = 0; round < 20; round++) {
        char *block = alloc_mem(LONG);
        MPI_Win_attach(win, block, LONG);
        put("a new region", round, address_of(block + LONG - 1), 1, MPI_BYTE, MPI_SUCCESS);
        CHECK(rank == 0 || block[LONG - 1] == round, "round %d has another's data", round);
        MPI_Win_detach(win, block), MPI_Free_mem(block);
    }
    CHECK(ferry_mapped_bytes() < 2 * LONG, "%ld bytes stay mapped", ferry_mapped_bytes());
    CHECK(rank == 1 || ferry_mapped_bytes() > LONG, "the last region was never mapped");
}

int main(void)
{
    start();
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, win);
    bounds();
    changing_table();
    passing_regions();
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return finish();
}
