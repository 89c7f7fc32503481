// Prints whose memory MPI_Alloc_mem gives: "ferry" or "malloc". Built with -DWINDOW it could make a
// window. An argument names a library to load first, or asks to overrun the block.
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    char *block, line[512], *whose = "malloc";
    MPI_Win win;
    MPI_Init(NULL, NULL);
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &block, &win), MPI_Win_free(&win);
#ifdef WINDOW
    if (argc > 9)
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
#endif
    MPI_Alloc_mem(8, MPI_INFO_NULL, &block), MPI_Free_mem(block);
    if (argc > 1 && strchr(argv[1], '/') && !dlopen(argv[1], RTLD_LAZY))
        return puts(dlerror());
    MPI_Alloc_mem(64, MPI_INFO_NULL, &block);
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char *start, *end; fgets(line, sizeof line, maps);)
        if (sscanf(line, "%p-%p", &start, &end) == 2 && start <= block && block < end && strstr(line, "/SYSV"))
            whose = "ferry";
    printf("%s\n", whose), fflush(stdout);
    if (argc > 1 && strcmp(argv[1], "overrun") == 0)
        ((volatile char *)block)[64] = 1;
    /* A library that came after the block can free it too. */
    void (*release)(void *) = argc > 2 ? dlsym(dlopen(argv[2], RTLD_NOW), "release") : NULL;
    release ? release(block) : (void)MPI_Free_mem(block);
    return MPI_Finalize();
}
