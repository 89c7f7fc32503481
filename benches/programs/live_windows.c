// Keeps many windows alive, and times the creation of the first and the last of them.
//
// usage: live_windows FLAVOUR COUNT
// Prints the median nanoseconds of the first and of the last twentieth.
#include "bench.h"

int main(int argc, char **argv)
{
    start(MPI_THREAD_SINGLE);
    require(argc == 3 && atoi(argv[2]) >= 20, "usage: live_windows FLAVOUR COUNT, with at least 20");
    enum flavour flavour = flavour_named(argv[1]);
    int count = atoi(argv[2]), part = count / 20;
    struct window *windows = calloc(count, sizeof *windows);
    double *seconds = calloc(count, sizeof *seconds);
    for (int i = 0; i < count; i++) {
        double began = now();
        windows[i] = open_window(flavour, 4096);
        seconds[i] = now() - began;
    }
    report(1e9 * median(seconds, part), "first");
    report(1e9 * median(seconds + count - part, part), "last");
    for (int i = 0; i < count; i++)
        close_window(&windows[i]);
    return MPI_Finalize();
}
