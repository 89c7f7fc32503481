// MPI_Finalize ends ferry's threads and mappings after an MPI_Win_free that failed, whether or not a
// second one followed.
// ranks: 2
// with: osc_ferry_checks=strict
#include "check.h"

static void run(int flavor)
{
    for (int frees_again = 0; frees_again < 2; frees_again++) {
        struct window w = open_window(flavor, 8, MPI_COMM_WORLD);
        MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
        MPI_Win_lock_all(0, w.win);
        expect_class("free", MPI_Win_free(&w.win), MPI_ERR_RMA_SYNC);
        same("unlock", 0, MPI_Win_unlock_all(w.win), MPI_SUCCESS);
        if (frees_again)
            close_window(&w, MPI_COMM_WORLD);
    }
}

int main(void)
{
    start();
    for_each_flavor(FLAVORS, run);
    return finish();
}
