// Freeing a communicator can crash pml/ob1 in another thread, so ferry must not.
#include "who_serves.c"

int PMPI_Comm_free(MPI_Comm *comm)
{
    (void)comm;
    CHECK(!is_in_ferry(__builtin_return_address(0)), "ferry freed a communicator");
    return MPI_SUCCESS;
}
