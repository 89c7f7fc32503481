// MPI_REPLACE and MPI_NO_OP take structs of mixed or empty members, with or without padding. While two
// ranks replace a long array of them, a third never reads half of an element.
// beyond the standard
// ranks: 3
#include "check.h"

enum { N = 30000, ROUNDS = 6, MOST_BYTES = 16 };
static char ours[N * MOST_BYTES], theirs[N * MOST_BYTES];

static MPI_Datatype record(MPI_Aint double_at, MPI_Datatype third)
{
    MPI_Datatype loose, type;
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){0, double_at, 0}, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE, third}, &loose);
    MPI_Type_create_resized(loose, 0, double_at + 8, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&loose);
    return type;
}

static int is_whole(const char *element, int bytes) { return memcmp(element, element + 1, bytes - 1) == 0; }

static void contend(struct window *w, MPI_Aint double_at, MPI_Datatype empty)
{
    MPI_Datatype type = record(double_at, empty);
    long extent = double_at + 8, torn = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        memset(ours, 2 * round + rank, sizeof ours);
        if (rank < 2)
            MPI_Accumulate(ours, N, type, 1, w->at[1], N, type, MPI_REPLACE, w->win);
        else
            MPI_Get_accumulate(NULL, 0, type, theirs, N, type, 1, w->at[1], N, type, MPI_NO_OP, w->win);
        MPI_Win_flush(1, w->win);
        for (long i = 0; i < N && rank == 2; i++)
            torn += !is_whole(theirs + i * extent, 4) + !is_whole(theirs + i * extent + double_at, 8);
    }
    same("torn elements", double_at, torn, 0);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 2) {
        memset(ours, 0, sizeof ours);
        MPI_Get_accumulate(ours, N, type, theirs, N, type, 1, w->at[1], N, type, MPI_REPLACE, w->win);
        MPI_Win_flush(1, w->win);
        for (long i = 0; i < N; i++)
            same("round of a record", i, theirs[i * extent + double_at] / 2, ROUNDS);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(w->win);
    for (long i = 0; i < N * MOST_BYTES; i++)
        same("byte", i, ((char *)w->base)[i], 0);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Type_free(&type);
}

static void run(int flavor)
{
    struct window w = open_window(flavor, sizeof ours, MPI_COMM_WORLD);
    MPI_Datatype empty, pair;
    int values[2] = {3, 4 + rank}, back[2], next = (rank + 1) % size;
    MPI_Type_create_struct(0, (int[]){0}, (MPI_Aint[]){0}, (MPI_Datatype[]){MPI_INT}, &empty);
    MPI_Type_create_struct(2, (int[]){2, 1}, (MPI_Aint[]){0, 0}, (MPI_Datatype[]){MPI_INT, empty}, &pair);
    MPI_Type_commit(&pair);
    MPI_Win_lock_all(0, w.win);
    contend(&w, 4, empty);
    contend(&w, 8, empty);
    MPI_Accumulate(values, 1, pair, next, w.at[next], 2, MPI_INT, MPI_REPLACE, w.win);
    MPI_Get_accumulate(NULL, 0, MPI_INT, back, 2, MPI_INT, next, w.at[next], 1, pair, MPI_NO_OP, w.win);
    MPI_Win_unlock_all(w.win);
    same("difference with an empty member", 0, memcmp(values, back, sizeof values), 0);
    MPI_Type_free(&pair);
    MPI_Type_free(&empty);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
