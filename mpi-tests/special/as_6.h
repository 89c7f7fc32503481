// Has Open MPI 5.0 pass for 6.0. Its bindings would call ferry with ints, so the large-count calls
// here go straight to the window's table of entry points.
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <stddef.h>

static int abi_version = -1;

int PMPI_Get_library_version(char *text, int *length)
{
    *length = sprintf(text, "Open MPI v6.0.0, package: none");
    return MPI_SUCCESS;
}

int PMPI_Abi_get_version(int *major, int *minor)
{
    *major = *minor = abi_version;
    return MPI_SUCCESS;
}

int PMPI_Type_get_envelope_c(MPI_Datatype type, MPI_Count *ints, MPI_Count *addresses, MPI_Count *counts,
                             MPI_Count *types, int *combiner)
{
    int unused;
    *ints = *addresses = *counts = *types = 0;
    return PMPI_Type_get_envelope(type, &unused, &unused, &unused, combiner);
}

/* The major version of a component's interface. */
static int *interface_of(const char *component) { return (int *)dlsym(RTLD_DEFAULT, component) + 18; }

/* The size of a class's objects. */
static size_t *size_of(const char *class) { return (size_t *)dlsym(RTLD_DEFAULT, class) + 7; }

__attribute__((constructor(101))) static void raise_interfaces(void)
{
    *interface_of("mca_osc_sm_component") = *interface_of("mca_osc_rdma_component") = 4;
}

/* Replaces the displacement unit of the next windows, if not zero. */
static ptrdiff_t wide_unit;
static int (*ferrys_select)(MPI_Win, void **, size_t, ptrdiff_t, MPI_Comm, void *, int, int *);

static int select_widely(MPI_Win win, void **base, size_t bytes, int unit, MPI_Comm comm, void *info, int flavor,
                         int *model)
{
    return ferrys_select(win, base, bytes, wide_unit ? wide_unit : unit, comm, info, flavor, model);
}

/* To be called once MPI has started. */
static inline void widen_units(void)
{
    void **select = (void **)dlsym(RTLD_DEFAULT, "mca_osc_ferry_component") + 35;
    same("ferry's interface", 0, *interface_of("mca_osc_ferry_component"), 4);
    ferrys_select = *select;
    *select = select_widely;
}

static inline int MPI_Win_allocate_c(MPI_Aint bytes, MPI_Aint unit, MPI_Info info, MPI_Comm comm, void *base,
                                     MPI_Win *win)
{
    wide_unit = unit;
    int code = MPI_Win_allocate(bytes, 1, info, comm, base, win);
    wide_unit = 0;
    return code;
}

static inline void *entry(MPI_Win win, int index)
{
    void ***module = (void ***)((char *)win + *size_of("ompi_win_t_class")) - 2;
    return (*module)[index];
}

#define BUFFER void *, size_t, MPI_Datatype
#define TARGET int, ptrdiff_t, size_t, MPI_Datatype
/* Every window here is called `win`. */
#define ENTRY(index, ...) ((int (*)(__VA_ARGS__))entry(win, index))
#define MPI_Win_shared_query_c ENTRY(0, MPI_Win, int, MPI_Aint *, MPI_Aint *, void *)
#define MPI_Put_c ENTRY(4, BUFFER, TARGET, MPI_Win)
#define MPI_Get_c ENTRY(5, BUFFER, TARGET, MPI_Win)
#define MPI_Accumulate_c ENTRY(6, BUFFER, TARGET, MPI_Op, MPI_Win)
#define MPI_Get_accumulate_c ENTRY(9, BUFFER, BUFFER, TARGET, MPI_Op, MPI_Win)
#define MPI_Rput_c ENTRY(10, BUFFER, TARGET, MPI_Win, MPI_Request *)
#define MPI_Rget_c ENTRY(11, BUFFER, TARGET, MPI_Win, MPI_Request *)
#define MPI_Raccumulate_c ENTRY(12, BUFFER, TARGET, MPI_Op, MPI_Win, MPI_Request *)
#define MPI_Rget_accumulate_c ENTRY(13, BUFFER, BUFFER, TARGET, MPI_Op, MPI_Win, MPI_Request *)
