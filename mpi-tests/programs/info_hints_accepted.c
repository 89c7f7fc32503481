// Each standard hint and an unknown one is accepted at creation and by MPI_Win_set_info; the
// window works afterwards, and no_locks is never reported true unless it was given.
// ranks: 2
#include "check.h"

static void run(int flavor)
{
    const char *hint[][2] = {{"no_locks", "true"},  {"accumulate_ordering", "none"}, {"accumulate_ordering", "rar,waw"},
                             {"same_size", "true"}, {"accumulate_ops", "same_op"},   {"same_disp_unit", "true"},
                             {"no_locks", "false"}, {"not_a_known_key", "17"}};
    for (int h = 0; h < 8; h++) {
        int *base, value = h + 1, found;
        char text[64] = "";
        MPI_Info info, used;
        MPI_Win win;
        MPI_Info_create(&info);
        MPI_Info_set(info, hint[h][0], hint[h][1]);
        if (flavor == ALLOCATE) {
            MPI_Win_allocate(16, sizeof(int), info, MPI_COMM_WORLD, &base, &win);
        } else {
            MPI_Alloc_mem(16, MPI_INFO_NULL, &base);
            MPI_Win_create(base, 16, sizeof(int), info, MPI_COMM_WORLD, &win);
        }
        MPI_Win_set_info(win, info);
        MPI_Info_free(&info);
        MPI_Win_get_info(win, &used);
        MPI_Info_get(used, "no_locks", sizeof text - 1, text, &found);
        CHECK(h == 0 || !found || strcmp(text, "false") == 0, "no_locks is \"%s\" after hint %s", text, hint[h][0]);
        MPI_Info_free(&used);
        *base = 100;
        MPI_Win_fence(0, win);
        MPI_Accumulate(&value, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, MPI_SUM, win);
        MPI_Win_fence(0, win);
        same("sum with hint", h, *base, 100 + value);
        MPI_Win_free(&win);
        if (flavor == CREATE)
            MPI_Free_mem(base);
    }
}

int main(void)
{
    start_threaded();
    for_each_flavor(DYNAMIC, run);
    return finish();
}
