// The same, in an Open MPI that claims to be 7.0.
#include "who_serves.c"

int PMPI_Get_library_version(char *text, int *length)
{
    *length = sprintf(text, "Open MPI v7.0.0, package: none");
    return MPI_SUCCESS;
}
