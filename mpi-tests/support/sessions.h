// For programs of two ranks that start MPI again after their last session.
#ifndef SESSIONS_H
#define SESSIONS_H
#include "check.h"
#include <unistd.h>

/* Sets `rank`. */
static inline MPI_Comm open_session(MPI_Session *session)
{
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "ferry test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    MPI_Comm_rank(comm, &rank);
    return comm;
}

/* Returns once both ranks have left MPI, and the launcher has had time to notice. PMIx 5.0 takes the
 * end of a rank's old connection for its death in the other's new fence, so Open MPI fails or hangs
 * if one rank starts again too early. They meet through files in the job's folder. */
static inline void close_session(MPI_Session *session, MPI_Comm *comm)
{
    static int closed;
    char own[32], other[32];
    MPI_Comm_free(comm);
    MPI_Session_finalize(session);
    sprintf(own, "closed.%d.%d", closed, rank);
    sprintf(other, "closed.%d.%d", closed++, 1 - rank);
    fclose(fopen(own, "w"));
    while (unlink(other) != 0)
        nap_ms(1);
    nap_ms(100);
}
#endif
