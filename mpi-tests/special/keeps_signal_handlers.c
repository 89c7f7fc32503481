// The libraries that a first window loads leave the program's signal handlers alone.
#include "check.h"
#include <signal.h>

static void handle(int signal) { (void)signal; }

int main(void)
{
    const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM};
    start();
    for (int i = 0; i < 6; i++)
        signal(signals[i], handle);
    struct window w = open_window(CREATE, 8, MPI_COMM_WORLD);
    for (int i = 0; i < 6; i++)
        CHECK(signal(signals[i], SIG_DFL) == handle, "signal %d has another handler", signals[i]);
    close_window(&w, MPI_COMM_WORLD);
    return finish();
}
