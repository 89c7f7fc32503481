// A window may take over the info keys of a freed one. Nothing that was set on that one shows, and
// the keys still follow MPI_Win_set_info.
// ranks: 4
#include "check.h"

static int keys_of(MPI_Win win)
{
    MPI_Info info;
    int keys;
    MPI_Win_get_info(win, &info);
    MPI_Info_get_nkeys(info, &keys);
    MPI_Info_free(&info);
    return keys;
}

static void run(int flavor)
{
    static const char *const changes[] = {NULL, "no_locks", NULL, "unknown", "mpi_minimum_memory_alignment", NULL};
    int keys = 0;
    for (int round = 0; round < 18; round++) {
        /* Each window's transports are checked as it is opened, and these two may differ in them. */
        MPI_Comm comm = round / 6 == 1 && round % 2 ? MPI_COMM_SELF : MPI_COMM_WORLD;
        struct window w = open_window(flavor, 8, comm);
        const char *key = changes[round % 6];
        keys = round ? keys : keys_of(w.win);
        same("keys", round, keys_of(w.win), keys);
        same("no_locks", round, strcmp(hint_of(w.win, "no_locks"), "false"), 0);
        same("unknown", round, strcmp(hint_of(w.win, "unknown"), "missing"), 0);
        if (key) {
            MPI_Info info;
            MPI_Info_create(&info), MPI_Info_set(info, key, "true");
            MPI_Win_set_info(w.win, info);
            MPI_Info_free(&info);
            same("no_locks once set", round, strcmp(hint_of(w.win, "no_locks"), "true") == 0, key[0] == 'n');
        }
        close_window(&w, comm);
    }
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
