// Put, get-accumulate and get honour datatypes with positive and negative lower bounds,
// resized extents and a negative stride, in every pairing of origin and target layout.
// ranks: 2
#include "check.h"

enum { LEN = 32, MID = 16, SHAPES = 5 };
struct shape { MPI_Datatype type; int count, offset[4]; }; /* four ints, offsets from MID */

static void run(int flavor)
{
    struct shape s[SHAPES] = {
        {MPI_DATATYPE_NULL, 1, {3, 4, 5, 6}},    {MPI_DATATYPE_NULL, 1, {-6, -5, -4, -3}},
        {MPI_DATATYPE_NULL, 4, {0, 3, 6, 9}},    {MPI_DATATYPE_NULL, 1, {0, -2, -4, -6}},
        {MPI_DATATYPE_NULL, 1, {5, -7, 1, -1}},
    };
    MPI_Type_create_indexed_block(1, 4, s[0].offset, MPI_INT, &s[0].type);
    MPI_Type_create_indexed_block(1, 4, s[1].offset, MPI_INT, &s[1].type);
    MPI_Type_create_resized(MPI_INT, -(MPI_Aint)sizeof(int), 3 * sizeof(int), &s[2].type);
    MPI_Type_vector(4, 1, -2, MPI_INT, &s[3].type);
    MPI_Type_create_indexed_block(4, 1, s[4].offset, MPI_INT, &s[4].type);
    for (int i = 0; i < SHAPES; i++)
        MPI_Type_commit(&s[i].type);
    struct window w = open_window(flavor, LEN * sizeof(int), MPI_COMM_WORLD);
    int peer = 1 - rank;
    MPI_Aint mid = w.at[peer] + MID * sizeof(int);
    for (int pair = 0; pair < SHAPES * SHAPES; pair++) {
        struct shape *o = &s[pair / SHAPES], *t = &s[pair % SHAPES];
        int data[LEN], old[LEN] = {0}, got[LEN] = {0}, at_origin[LEN] = {0}, at_target[LEN] = {0};
        char what[3][64];
        for (int i = 0; i < LEN; i++)
            data[i] = 100 + i;
        for (int k = 0; k < 4; k++)
            at_origin[MID + o->offset[k]] = at_target[MID + t->offset[k]] = data[MID + o->offset[k]];
        memset(w.base, 0, LEN * sizeof(int));
        MPI_Win_fence(0, w.win);
        MPI_Put(data + MID, o->count, o->type, peer, mid, t->count, t->type, w.win);
        MPI_Win_fence(0, w.win);
        MPI_Get_accumulate(data + MID, o->count, o->type, old + MID, o->count, o->type, peer, mid, t->count,
                           t->type, MPI_SUM, w.win);
        MPI_Win_fence(0, w.win);
        MPI_Get(got + MID, o->count, o->type, peer, mid, t->count, t->type, w.win);
        MPI_Win_fence(0, w.win);
        for (int k = 0; k < 3; k++)
            sprintf(what[k], "shapes %d->%d %s", pair / SHAPES, pair % SHAPES, k == 0 ? "result" : k == 1 ? "get" : "window");
        for (int i = 0; i < LEN; i++) {
            same(what[0], i, old[i], at_origin[i]);
            same(what[1], i, got[i], 2 * at_origin[i]);
            same(what[2], i, ((int *)w.base)[i], 2 * at_target[i]);
        }
    }
    for (int i = 0; i < SHAPES; i++)
        MPI_Type_free(&s[i].type);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
