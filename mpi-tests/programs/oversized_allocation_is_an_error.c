// When all ranks, or just one, ask MPI_Win_allocate or MPI_Win_allocate_shared for more than
// any address space holds, every rank gets an error back and can then create a small window.
// Keep the file size limit: without it, a library that fills its backing file can use up
// /dev/shm.
// beyond the standard
// ranks: 2
// needs: one host
// prints: cannot allocate a window of
#include "check.h"
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

static void give_up(int signal_number)
{
    char text[80] = "rank ? [";
    (void)signal_number;
    text[5] = '0' + rank;
    strcat(strcat(text, stage), "]: still waiting after 3 s\n");
    _exit(write(STDOUT_FILENO, text, strlen(text)) < 0 ? 2 : 1);
}

int main(void)
{
    const char *name[4] = {"allocate, all ranks", "shared, all ranks", "allocate, one rank", "shared, one rank"};
    const struct rlimit limit = {32 << 20, 32 << 20};
    start();
    signal(SIGXFSZ, SIG_IGN);
    if (setrlimit(RLIMIT_FSIZE, &limit) != 0) {
        printf("cannot limit the file size\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    signal(SIGALRM, give_up);
    alarm(3);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int k = 0; k < 4; k++) {
        stage = name[k];
        for (int huge = 1; huge >= 0; huge--) {
            MPI_Aint bytes = huge && (k < 2 || rank == 1) ? (MPI_Aint)1 << 60 : 64;
            MPI_Win win;
            void *base;
            int rc = k % 2 ? MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win)
                           : MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
            CHECK((rc != MPI_SUCCESS) == huge, "%s", huge ? "the huge window was granted" : "the small window was refused");
            if (rc == MPI_SUCCESS && !huge)
                MPI_Win_free(&win);
        }
    }
    alarm(0);
    return finish();
}
