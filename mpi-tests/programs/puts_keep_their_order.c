// Puts and gets on the same bytes take effect in the order of their calls, with no flush between them. MPI does
// not promise that, but programs rely on it. Many other operations are under way meanwhile.
// ranks: 2
#include "check.h"

enum { PLACES = 300, LONGEST = 5000, ROUNDS = 4 };
static long sent[ROUNDS][LONGEST], seen[PLACES][ROUNDS];

int main(void)
{
    start();
    struct window w = open_window(CREATE, PLACES * LONGEST * sizeof(long), MPI_COMM_WORLD);
    int target = rank ^ 1;
    for (int round = 0; round < ROUNDS; round++)
        for (int i = 0; i < LONGEST; i++)
            sent[round][i] = round + 1;
    MPI_Win_lock_all(0, w.win);
    /* From here on a network has the key, and the rest need not be messages. */
    MPI_Put(sent, 1, MPI_LONG, target, 0, 1, MPI_LONG, w.win);
    MPI_Win_flush(target, w.win);
    for (int place = 0; place < PLACES; place++) {
        int count = place % 100 ? 1 + place % 3 : LONGEST;
        MPI_Aint at = place * LONGEST * sizeof(long);
        for (int round = 0; round < ROUNDS; round++) {
            MPI_Put(sent[round], count, MPI_LONG, target, at, count, MPI_LONG, w.win);
            if (round % 2)
                MPI_Get(&seen[place][round], 1, MPI_LONG, target, at + (count - 1) * sizeof(long), 1, MPI_LONG, w.win);
        }
    }
    MPI_Win_unlock_all(w.win);
    for (int place = 0; place < PLACES; place++)
        for (int round = 1; round < ROUNDS; round += 2)
            same("seen", place, seen[place][round], round + 1);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
