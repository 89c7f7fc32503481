// A value that is not valid is reported as the default, and ferry_transports is ferry's to set.
// ranks: 2
#include "check.h"

static void expect(MPI_Win win, const char *key, const char *want)
{
    CHECK(strcmp(hint_of(win, key), want) == 0, "%s is %s, expected %s", key, hint_of(win, key), want);
}

int main(void)
{
    const char *alignments[][2] = {{"3", "1"}, {"256", "256"}};
    start();
    for (int i = 0; i < 2; i++) {
        MPI_Info info;
        MPI_Win win;
        void *base;
        MPI_Info_create(&info);
        MPI_Info_set(info, "no_locks", "perhaps");
        MPI_Info_set(info, "accumulate_ordering", "rar,sideways");
        MPI_Info_set(info, "same_size", "true");
        MPI_Info_set(info, "mpi_minimum_memory_alignment", alignments[i][0]);
        MPI_Info_set(info, "ferry_transports", "pigeon"); /* every creation checks this one */
        MPI_Win_allocate(8, 1, info, MPI_COMM_WORLD, &base, &win);
        expect(win, "no_locks", "false");
        expect(win, "accumulate_ordering", "rar,raw,war,waw");
        expect(win, "same_size", "true");
        expect(win, "mpi_minimum_memory_alignment", alignments[i][1]);
        MPI_Win_free(&win);
        MPI_Info_free(&info);
    }
    return finish();
}
