// Makes windows of every kind, prints its shared mappings, and dies by SIGKILL.
#include "check.h"
#include <signal.h>

int main(void)
{
    char line[512];
    start();
    for (int flavor = 0; flavor < FLAVORS; flavor++)
        open_window(flavor, 40 << 20, MPI_COMM_WORLD);
    for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
        if (strstr(line, " rw-s "))
            fputs(line, stdout);
    fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
    nap_ms(200); /* lets the launcher forward the output */
    raise(SIGKILL);
}
