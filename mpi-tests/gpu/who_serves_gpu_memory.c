// Prints who serves a window whose memory is on the fake GPU on rank 1 alone, as Open MPI seems to learn
// about that GPU. The arguments are the GPU's library and a stand-in for UCX's module for it.
#define _GNU_SOURCE
#include "gpu.h"

static void print_server(enum memory memory)
{
    long *base = gpu_allocate(rank == 1 ? memory : HOST, sizeof(long)), value = 7 + rank;
    MPI_Win win;
    PMPI_Win_create(base, sizeof(long), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (rank == 0)
        printf("%s\n", hint_of(win, "ferry_transports"));
    MPI_Win_fence(0, win);
    MPI_Put(&value, 1, MPI_LONG, 1 - rank, 0, 1, MPI_LONG, win);
    MPI_Win_fence(0, win);
    same("base", 0, *base, 8 - rank);
    MPI_Win_free(&win);
}

static void print_server_with_accelerator(const char *name, enum memory memory)
{
    enum { NAME_IN_COMPONENT = 84 };
    char *component = dlsym(RTLD_DEFAULT, "opal_accelerator_base_selected_component");
    if (component) {
        strcpy(component + NAME_IN_COMPONENT, name);
        print_server(memory);
        strcpy(component + NAME_IN_COMPONENT, "null");
    }
}

int main(int argc, char **argv)
{
    start();
    gpu_load(argv[1]), gpu_start();
    /* Managed memory, since the other components do not really know this GPU. */
    print_server(MANAGED);
    print_server_with_accelerator("rocm", MANAGED);
    print_server_with_accelerator("cuda", HOST);
    print_server_with_accelerator("cuda", MANAGED);
    print_server_with_accelerator("ze", HOST);
    CHECK(dlopen(argv[argc - 1], RTLD_NOW), "%s", dlerror());
    print_server(MANAGED);
    return finish();
}
