// MPI_Win_get_info lists the default of each standard hint, and a value set later with
// MPI_Win_set_info. (MPI 3.1 lets an implementation leave out hints it does not use.)
// beyond the standard
// ranks: 2
#include "check.h"

static void expect(MPI_Win win, const char *key, const char *want)
{
    char text[64] = "";
    int found;
    MPI_Info used;
    MPI_Win_get_info(win, &used);
    MPI_Info_get(used, key, sizeof text - 1, text, &found);
    if (want)
        CHECK(found && strcmp(text, want) == 0, "%s is %s, expected %s", key, found ? text : "missing", want);
    else /* all four orderings, listed in any order */
        CHECK(found && strstr(text, "rar") && strstr(text, "raw") && strstr(text, "war") && strstr(text, "waw"),
              "%s is %s, expected all four orderings", key, found ? text : "missing");
    MPI_Info_free(&used);
}

static void run(int flavor)
{
    struct window w = open_window(flavor, 16, MPI_COMM_WORLD);
    MPI_Info info;
    expect(w.win, "no_locks", "false");
    expect(w.win, "accumulate_ops", "same_op_no_op");
    expect(w.win, "accumulate_ordering", NULL);
    if (flavor == ALLOCATE) {
        expect(w.win, "same_size", "false");
        expect(w.win, "same_disp_unit", "false");
    }
    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Win_set_info(w.win, info);
    MPI_Info_free(&info);
    expect(w.win, "accumulate_ordering", "none");
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
