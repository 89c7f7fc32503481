// With alloc_shared_noncontig, odd-sized and empty segments report the sizes asked for, and
// stores and RMA gets agree on where each segment is. (The standard does not expressly forbid
// reporting a padded size.)
// beyond the standard
// ranks: 4
// needs: one host
#include "check.h"

int main(void)
{
    const MPI_Aint bytes[4] = {0, 5, 4097, 100};
    unsigned char *mine, *segment[4], *first, last[4] = {0};
    MPI_Aint got;
    MPI_Info info;
    MPI_Win win;
    int unit;
    start();
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    MPI_Win_allocate_shared(bytes[rank], 1, info, MPI_COMM_WORLD, &mine, &win);
    MPI_Info_free(&info);
    for (int r = 0; r < size; r++) {
        MPI_Win_shared_query(win, r, &got, &unit, &segment[r]);
        same("size of rank", r, got, bytes[r]);
    }
    MPI_Win_shared_query(win, MPI_PROC_NULL, &got, &unit, &first);
    CHECK(first == segment[1], "MPI_PROC_NULL does not give the segment of rank 1");
    CHECK(segment[0] == NULL, "the empty segment has an address");
    int next = (rank + 1) % size;
    MPI_Win_fence(0, win);
    if (bytes[next])
        memset(segment[next], 50 + next, bytes[next]);
    MPI_Win_fence(0, win);
    for (int r = 1; r < size; r++)
        MPI_Get(&last[r], 1, MPI_BYTE, r, bytes[r] - 1, 1, MPI_BYTE, win);
    MPI_Win_fence(0, win);
    for (int r = 1; r < size; r++)
        same("last byte of rank", r, last[r], 50 + r);
    for (int i = 0; i < bytes[rank]; i++)
        same("own byte", i, mine[i], 50 + rank);
    MPI_Win_free(&win);
    return finish();
}
