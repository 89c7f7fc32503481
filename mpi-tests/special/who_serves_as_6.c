// Prints the ferry_transports of a window, or "missing", in a 6.0 that differs as the argument says.
#include "as_6.h"

static const char *difference = "";
static int differs_in(const char *what) { return strcmp(difference, what) == 0; }

int PMPI_Type_commit(MPI_Datatype *type)
{
    int code = ((typeof(&PMPI_Type_commit))dlsym(RTLD_NEXT, "PMPI_Type_commit"))(type);
    ptrdiff_t *first_step = ((ptrdiff_t **)*type)[23];
    if (differs_in("datatypes"))
        first_step[3] *= 2;
    return code;
}

int main(int argc, char **argv)
{
    MPI_Win win;
    void *base;
    difference = argv[argc - 1];
    abi_version = differs_in("abi") ? 1 : -1;
    *interface_of("mca_osc_rdma_component") += differs_in("interface");
    *size_of("ompi_request_t_class") += 8 * differs_in("requests");
    *size_of("ompi_win_t_class") += 8 * differs_in("windows");
    start();
    fprintf(stderr, "no window so far\n");
    PMPI_Win_allocate(16, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    printf("%s\n", hint_of(win, "ferry_transports"));
    MPI_Win_free(&win);
    return finish();
}
