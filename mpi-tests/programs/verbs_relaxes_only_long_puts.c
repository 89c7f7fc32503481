// With relaxed ordering, only a long put takes the relaxed key, unless an earlier one may still be writing its
// bytes. Short puts, gets and the read that proves a flush take the strict one, so they pass no write.
// ranks: 2
// needs: verbs
// with: osc_ferry_verbs_relaxed_ordering=1
#include "check.h"

enum { LONG = 32 << 10 };
static char data[LONG];

static const struct {
    const char *name;
    int bytes, at, is_relaxed;
} PUTS[] = {
    {"a long put", LONG, 0, 1},
    {"one beside it", LONG, LONG, 1},
    {"one over it", LONG, LONG / 2, 0},
    {"a flag", 8, 2 * LONG, 0},
    {"a last long put", LONG, 3 * LONG, 1},
};

int main(void)
{
    start();
    struct window w = open_window(CREATE, 4 * LONG, MPI_COMM_WORLD);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    for (int i = 0; rank == 0 && i < 2; i++)
        MPI_Get(data, 1, MPI_BYTE, 1, 0, 1, MPI_BYTE, w.win), MPI_Win_flush(1, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    long key = verbs.relaxed_key;
    MPI_Bcast(&key, 1, MPI_LONG, 1, MPI_COMM_WORLD);
    if (rank == 0) {
        CHECK(verbs.read_key && verbs.read_key != key, "a get has taken the key %ld", verbs.read_key);
        memset(data, 1, LONG);
        /* After a flush, the same bytes may be written in any order again. */
        for (int round = 0; round < 2; round++) {
            reset_work_counts();
            verbs.keyed_writes = 0;
            for (int i = 0; i < 5; i++)
                MPI_Put(data, PUTS[i].bytes, MPI_BYTE, 1, PUTS[i].at, PUTS[i].bytes, MPI_BYTE, w.win);
            MPI_Win_flush(1, w.win);
            for (int i = 0; i < 5; i++)
                same(PUTS[i].name, round, verbs.write_keys[i] == key, PUTS[i].is_relaxed);
            CHECK(verbs.reads == 1 && verbs.read_key != key, "%ld reads, by the key %ld", verbs.reads, verbs.read_key);
        }
    }
    MPI_Win_unlock_all(w.win);
    begin_local(w.win);
    same("the last byte", 0, ((char *)w.base)[4 * LONG - 1], rank);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
