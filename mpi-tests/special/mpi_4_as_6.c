// mpi_4.c, without a 6.0.
#include "as_6.h"
#include "mpi_4.c"
