// A window reports the memory kinds of its own session, though it takes over a freed window's keys.
#include "check.h"

static void check_windows(MPI_Session session)
{
    char want[64] = "mpi,system";
    int length = sizeof want, found;
    MPI_Info info;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_get_info(session, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &length, want, &found);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(session, "mpi://SELF", &group);
    MPI_Comm_create_from_group(group, "kinds", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    for (int i = 0; i < 2; i++) {
        MPI_Win win;
        void *base;
        MPI_Win_allocate(8, 1, MPI_INFO_NULL, comm, &base, &win);
        const char *got = hint_of(win, "mpi_memory_alloc_kinds");
        CHECK(strcmp(got, want) == 0, "the kinds are %s, expected %s", got, want);
        /* ferry reports this key only if the user has given hints. */
        CHECK(strcmp(hint_of(win, "ferry_nic_locks"), "missing") == 0, "the kinds count as a hint");
        MPI_Win_free(&win);
    }
    printf("%s\n", want);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
}

int main(void)
{
    MPI_Session plain, asking;
    MPI_Info info;
    start();
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_memory_alloc_kinds", "mpi:win_allocate");
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &plain);
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &asking);
    MPI_Info_free(&info);
    check_windows(plain), check_windows(asking), check_windows(plain);
    MPI_Session_finalize(&plain), MPI_Session_finalize(&asking);
    return finish();
}
