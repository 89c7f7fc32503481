// usage: races FLAVOR legal|racy|both [CASE]
#include "cases.h"

struct window w;
volatile int *own;
const int one = 1;
MPI_Group origins, target;

static void run(const struct race *race, const char *flavor, int racy)
{
    char name[64];
    if (strcmp(flavor, "shared") == 0) {
        w = (struct window){.flavor = ALLOCATE};
        MPI_Win_allocate_shared(WORDS * sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
    } else {
        int kind = strcmp(flavor, "create") == 0 ? CREATE : strcmp(flavor, "dynamic") == 0 ? DYNAMIC : ALLOCATE;
        w = open_window(kind, WORDS * sizeof(int), MPI_COMM_WORLD);
    }
    snprintf(name, sizeof name, "%s%s", racy ? "" : "legal ", race->name);
    MPI_Win_set_name(w.win, name);
    own = w.base, stage = race->name;
    BARRIER();
    race->run(racy);
    close_window(&w, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
#ifdef WITH_LOADS
    /* Of the others, only the twins run. */
    const struct race *lists[] = {loads, conflicts, buffers, stores, assertions, order};
    const size_t counts[] = {6, 1};
    start_threaded();
#else
    const struct race *lists[] = {conflicts, buffers, stores, assertions, order};
    const size_t counts[] = {5, 5};
    start();
#endif
    MPI_Group world;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    if (size > 2)
        MPI_Group_incl(world, 2, (int[]){0, 2}, &origins);
    target = only_rank(TARGET);
    /* The twins come first, since a second report of the same lines would not be printed. */
    for (int racy = strcmp(argv[2], "racy") == 0; racy <= (strcmp(argv[2], "legal") != 0); racy++)
        for (size_t list = 0; list < counts[racy]; list++)
            for (const struct race *race = lists[list]; race->name; race++)
                if (argc < 4 || strcmp(argv[3], race->name) == 0)
                    run(race, argv[1], racy);
    return finish();
}
