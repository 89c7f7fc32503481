// Prints "key=value" for each info key of the kind of window that has them all.
#include "check.h"

int main(void)
{
    char key[MPI_MAX_INFO_KEY + 1];
    int keys;
    void *base;
    MPI_Info info;
    MPI_Win win;
    start();
    MPI_Info_create(&info);
    MPI_Info_set(info, "no_locks", "false");
    MPI_Win_allocate_shared(8, 1, info, MPI_COMM_WORLD, &base, &win);
    MPI_Info_free(&info);
    MPI_Win_get_info(win, &info);
    MPI_Info_get_nkeys(info, &keys);
    for (int i = 0; i < keys; i++) {
        MPI_Info_get_nthkey(info, i, key);
        printf("%s=%s\n", key, hint_of(win, key));
    }
    MPI_Info_free(&info);
    MPI_Win_free(&win);
    return finish();
}
