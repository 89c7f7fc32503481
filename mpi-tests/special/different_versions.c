// The last rank poses as a later ferry, which knows only the layout of the first exchange.
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>

static int is_later, exchanges;

int PMPI_Allgather(const void *own, int count, MPI_Datatype type, void *all, int each, MPI_Datatype all_type,
                   MPI_Comm comm)
{
    char later[256] = "99.0.0+0123abcd";
    memset(later + 32, 0xff, sizeof later - 32);
    if (is_later)
        exchanges++, own = later, count = each = sizeof later, type = all_type = MPI_BYTE;
    return ((typeof(&PMPI_Allgather))dlsym(RTLD_NEXT, "PMPI_Allgather"))(own, count, type, all, each, all_type, comm);
}

int main(void)
{
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Win win;
    long own, *base;
    start();
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    is_later = rank == size - 1;
    CHECK(MPI_Win_create(&own, 8, 1, MPI_INFO_NULL, world, &win), "a window was created");
    CHECK(MPI_Win_create_dynamic(MPI_INFO_NULL, world, &win), "a dynamic window was created");
    CHECK(MPI_Win_allocate(8, 1, MPI_INFO_NULL, world, &base, &win), "a window was allocated");
    CHECK(MPI_Win_allocate_shared(8, 1, MPI_INFO_NULL, world, &base, &win), "a shared window was allocated");
    same("exchanges", 0, exchanges, is_later ? 4 : 0);
    is_later = 0;
    return finish();
}
