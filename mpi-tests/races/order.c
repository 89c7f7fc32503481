// Operations that are never in flight together, so that only their order tells a race from its twin.
// Rank 0 writes first, and rank 2 second.
#include "cases.h"
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define SEND(to, tag, comm) MPI_Send(NULL, 0, MPI_INT, to, tag, comm)
#define RECEIVE(from, tag, comm) MPI_Recv(NULL, 0, MPI_INT, from, tag, comm, IGNORE)

/* It is too long to be a flag, which would order its target. A pause orders nothing. */
static void write_as(int writer)
{
    static const int words[8];
    if (rank != writer)
        return;
    usleep(writer * 5000);
    MPI_Put(words, 8, MPI_INT, TARGET, AT(8), 8, MPI_INT, w.win);
    FLUSH();
}

static void begin(void)
{
    MPI_Win_lock_all(0, w.win);
}

static void end(void)
{
    MPI_Win_unlock_all(w.win);
}

/* Rank 0 sends on the first before it writes, and on the second afterwards. */
static void send_around_write(int first_tag, MPI_Comm first, int second_tag, MPI_Comm second)
{
    if (rank == 0)
        SEND(2, first_tag, first);
    write_as(0);
    if (rank == 0)
        SEND(2, second_tag, second);
}

// conflicting operations
static void barrier_is_missing(int racy)
{
    begin();
    write_as(0); // !
    if (!racy)
        BARRIER();
    write_as(2); // !
    end();
}

// conflicting operations
static void update_is_lost(int racy)
{
    int count;
    racy ? begin() : (void)MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, w.win);
    usleep(rank == TARGET ? 20000 : 0);
    if (rank != 2) {
        GET(&count, 0); // !
        FLUSH(), count++;
        if (rank == 0 || !racy)
            PUT(&count, 0); // !
    }
    racy ? end() : (void)MPI_Win_unlock(TARGET, w.win);
}

// conflicting operations
static void locks_are_shared(int racy)
{
    MPI_Win_lock(racy || rank == 0 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, TARGET, 0, w.win);
    write_as(0), write_as(2); // !
    MPI_Win_unlock(TARGET, w.win);
}

// conflicting operations
static void lock_all_meets_a_lock(int racy)
{
    usleep(rank * 5000);
    rank == 2 ? begin() : (void)MPI_Win_lock(racy ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, TARGET, 0, w.win);
    write_as(0), write_as(2); // !
    rank == 2 ? end() : (void)MPI_Win_unlock(TARGET, w.win);
}

// conflicting operations
static void message_has_another_tag(int racy)
{
    begin();
    send_around_write(1, WORLD, 2, WORLD); // !
    if (rank == 2) {
        usleep(20000);
        RECEIVE(MPI_ANY_SOURCE, racy ? 1 : 2, WORLD);
        write_as(2); // !
        RECEIVE(0, MPI_ANY_TAG, WORLD);
    }
    end();
}

// conflicting operations
static void message_has_another_communicator(int racy)
{
    MPI_Comm copies[2];
    MPI_Request request;
    MPI_Comm_dup(WORLD, copies);
    MPI_Comm_idup(WORLD, copies + 1, &request);
    /* These must not get mixed up with its own collectives. */
    for (int turn = 0; turn < 20; turn++)
        usleep(turn % 3 == rank ? 500 : 0), BARRIER();
    MPI_Wait(&request, IGNORE);
    BARRIER(), begin();
    send_around_write(0, copies[0], 0, copies[1]); // !
    if (rank == 2) {
        RECEIVE(0, 0, copies[!racy]);
        write_as(2); // !
        RECEIVE(0, 0, copies[racy]);
    }
    end();
    MPI_Comm_free(copies), MPI_Comm_free(copies + 1);
}

// conflicting operations
static void receives_end_out_of_order(int racy)
{
    MPI_Request requests[2];
    int index, count = 0;
    begin();
    send_around_write(0, WORLD, 0, WORLD); // !
    if (rank == 2) {
        usleep(20000);
        for (int i = 0; i < 2; i++)
            MPI_Irecv(NULL, 0, MPI_INT, 0, 0, WORLD, requests + i);
        while (count == 0)
            MPI_Testsome(1, requests + !racy, &count, &index, MPI_STATUSES_IGNORE);
        write_as(2); // !
        MPI_Waitany(2, requests, &index, IGNORE);
    }
    end();
}

// conflicting operations
static void message_is_probed(int racy)
{
    MPI_Message message;
    begin();
    send_around_write(1, WORLD, 2, WORLD); // !
    if (rank == 2) {
        MPI_Mprobe(0, 1, WORLD, &message, IGNORE);
        if (!racy)
            MPI_Probe(0, 2, WORLD, IGNORE);
        write_as(2); // !
        MPI_Mrecv(NULL, 0, MPI_INT, &message, IGNORE), RECEIVE(0, 2, WORLD);
    }
    end();
}

// conflicting operations
static void requests_are_persistent(int racy)
{
    MPI_Request request;
    if (rank == TARGET)
        return;
    rank == 0 ? MPI_Send_init(NULL, 0, MPI_INT, 2, 0, WORLD, &request) : MPI_Recv_init(NULL, 0, MPI_INT, 0, 0, WORLD, &request);
    begin();
    for (int turn = 0; turn < 3; turn++) {
        MPI_Startall(1, &request), MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
        if (turn == racy)
            write_as(0); // !
        if (turn == 1)
            write_as(2); // !
    }
    end();
    MPI_Request_free(&request);
}

// conflicting operations
static void third_rank_passes_it_on(int racy)
{
    begin();
    write_as(0); // !
    if (rank == 0)
        SEND(1, 0, WORLD);
    else if (rank == 1 && racy)
        MPI_Sendrecv(NULL, 0, MPI_INT, 2, 0, NULL, 0, MPI_INT, 0, 0, WORLD, IGNORE);
    else if (rank == 1)
        MPI_Sendrecv_replace(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, 0, 0, WORLD, IGNORE), SEND(2, 0, WORLD);
    else
        RECEIVE(1, 0, WORLD);
    write_as(2); // !
    end();
}

// conflicting operations
static void send_is_not_synchronous(int racy)
{
    begin();
    write_as(0); // !
    if (rank == 0)
        RECEIVE(2, 0, WORLD);
    if (rank == 2)
        racy ? SEND(0, 0, WORLD) : MPI_Ssend(NULL, 0, MPI_INT, 0, 0, WORLD);
    write_as(2); // !
    end();
}

// conflicting operations
static void synchronous_send_is_received_early(int racy)
{
    begin();
    if (!racy)
        write_as(0);
    if (rank == 0)
        RECEIVE(2, 0, WORLD);
    if (rank == 2)
        MPI_Ssend(NULL, 0, MPI_INT, 0, 0, WORLD);
    if (racy)
        write_as(0); // !
    write_as(2); // !
    end();
}

// conflicting operations
static void synchronous_sends_cross(int racy)
{
    MPI_Request requests[2];
    if (rank == TARGET)
        return;
    begin();
    MPI_Ssend_init(NULL, 0, MPI_INT, 2 - rank, 0, WORLD, requests);
    MPI_Start(requests);
    if (!racy)
        write_as(0);
    MPI_Irecv(NULL, 0, MPI_INT, 2 - rank, 0, WORLD, requests + 1);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    if (racy)
        write_as(0); // !
    write_as(2); // !
    end();
    MPI_Request_free(requests);
}

/* Rank 0 waits for its receive only once the sender has gone on. */
static void synchronous_send_has_no_receipt(int racy)
{
    MPI_Request request;
    if (racy)
        return;
    begin();
    write_as(0);
    if (rank == 0)
        MPI_Irecv(NULL, 0, MPI_INT, 2, 0, WORLD, &request), RECEIVE(2, 1, WORLD), MPI_Wait(&request, IGNORE);
    if (rank == 2)
        MPI_Ssend(NULL, 0, MPI_INT, 0, 0, WORLD), write_as(2), SEND(0, 1, WORLD);
    end();
}

// conflicting operations
static void broadcast_has_another_root(int racy)
{
    int value = 0;
    begin();
    write_as(0); // !
    MPI_Bcast(&value, 1, MPI_INT, racy, WORLD);
    write_as(2); // !
    end();
}

// conflicting operations
static void reduction_has_another_root(int racy)
{
    int sum;
    begin();
    write_as(0); // !
    MPI_Reduce(&one, &sum, 1, MPI_INT, MPI_SUM, 2 - racy, WORLD);
    write_as(2); // !
    end();
}

// conflicting operations
static void broadcast_is_empty(int racy)
{
    int value = 0;
    begin();
    write_as(0); // !
    MPI_Bcast(&value, !racy, MPI_INT, 0, WORLD);
    write_as(2); // !
    end();
}

/* Rank 0 sends one number, to the second writer or to the other rank. */
// conflicting operations
static void exchange_is_sparse(int racy)
{
    int value, sends[3] = {0}, receives[3] = {rank == 2 - racy}, places[3] = {0};
    sends[2 - racy] = rank == 0;
    begin();
    write_as(0); // !
    MPI_Alltoallv(&one, sends, places, MPI_INT, &value, receives, places, MPI_INT, WORLD);
    write_as(2); // !
    end();
}

// conflicting operations
static void gather_takes_nothing_from_the_writer(int racy)
{
    MPI_Request request;
    int values[3], counts[3] = {!racy, 1, 1}, places[3] = {0, 1, 2};
    begin();
    write_as(0); // !
    MPI_Igatherv(&one, counts[rank], MPI_INT, values, rank == 2 ? counts : NULL, places, MPI_INT, 2, WORLD, &request);
    MPI_Wait(&request, IGNORE);
    write_as(2); // !
    end();
}

// conflicting operations
static void share_of_a_sum_is_empty(int racy)
{
    int sum;
    begin();
    write_as(0); // !
    MPI_Reduce_scatter((int[3]){0}, &sum, (int[]){1, 1, !racy}, MPI_INT, MPI_SUM, WORLD);
    write_as(2); // !
    end();
}

/* Rank 2 is alone in its group, and the writer is the second of the other. */
// conflicting operations
static void gather_between_groups_leaves_out_the_writer(int racy)
{
    MPI_Comm group, both;
    int values[2], counts[2] = {1, rank == 2 ? !racy : 1}, places[2] = {0, 1}, count = rank != 0 || !racy;
    MPI_Comm_split(WORLD, rank == 2, -rank, &group);
    MPI_Intercomm_create(group, 0, WORLD, rank == 2 ? 1 : 2, 0, &both);
    BARRIER(), begin();
    write_as(0); // !
    MPI_Gatherv(&one, count, MPI_INT, values, counts, places, MPI_INT, rank == 2 ? MPI_ROOT : 0, both);
    MPI_Allgatherv(&one, count, MPI_INT, values, counts, places, MPI_INT, both);
    write_as(2); // !
    end();
    MPI_Comm_free(&both), MPI_Comm_free(&group);
}

// conflicting operations
static void scan_runs_the_other_way(int racy)
{
    MPI_Comm comm;
    int sum;
    MPI_Comm_split(WORLD, 0, racy ? -rank : rank, &comm);
    begin();
    write_as(0); // !
    MPI_Exscan(&one, &sum, 1, MPI_INT, MPI_SUM, comm);
    write_as(2); // !
    end();
    MPI_Comm_free(&comm);
}

// conflicting operations
static void barrier_has_other_ranks(int racy)
{
    MPI_Comm comm;
    MPI_Comm_split(WORLD, rank == racy * 2 + !racy, 0, &comm);
    begin();
    write_as(0); // !
    MPI_Barrier(comm);
    write_as(2); // !
    end();
    MPI_Comm_free(&comm);
}

// conflicting operations
static void barrier_is_between_groups(int racy)
{
    MPI_Comm group, both;
    int loner = racy ? 1 : 0;
    MPI_Comm_split(WORLD, rank == loner, 0, &group);
    MPI_Intercomm_create(group, 0, WORLD, rank == loner ? !loner : loner, 0, &both);
    BARRIER(), begin();
    write_as(0); // !
    MPI_Barrier(both);
    write_as(2); // !
    end();
    MPI_Comm_free(&both), MPI_Comm_free(&group);
}

// conflicting operations
static void barrier_has_begun_before(int racy)
{
    MPI_Request request;
    begin();
    if (!racy)
        write_as(0);
    MPI_Ibarrier(WORLD, &request);
    if (racy)
        write_as(0); // !
    for (int is_over = 0; !is_over;)
        MPI_Test(&request, &is_over, IGNORE);
    write_as(2); // !
    end();
}

// conflicting operations
static void ranks_are_no_neighbours(int racy)
{
    MPI_Comm line;
    int values[2];
    MPI_Cart_create(WORLD, 1, (int[]){3}, (int[]){!racy}, 0, &line);
    begin();
    write_as(0); // !
    MPI_Neighbor_allgather(&one, 1, MPI_INT, values, 1, MPI_INT, line);
    write_as(2); // !
    end();
    MPI_Comm_free(&line);
}

// conflicting operations
static void another_window_is_exposed(int racy)
{
    MPI_Win second;
    MPI_Group other = only_rank(2 - rank);
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, WORLD, &second);
    begin();
    if (rank == 0)
        MPI_Win_start(other, 0, second), racy ? (void)0 : write_as(0), MPI_Win_complete(second);
    if (rank == 2)
        MPI_Win_post(other, 0, second), MPI_Win_wait(second);
    if (racy)
        write_as(0); // !
    write_as(2); // !
    end();
    MPI_Win_free(&second), MPI_Group_free(&other);
}

// conflicting operations
static void another_window_has_a_fence(int racy)
{
    MPI_Win second;
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, WORLD, &second);
    begin();
    if (racy)
        MPI_Win_fence(0, second);
    write_as(0); // !
    if (!racy)
        MPI_Win_fence(0, second);
    write_as(2); // !
    end();
    MPI_Win_free(&second);
}

// conflicting operations
static void counter_is_raised_early(int racy)
{
    int count = 0;
    begin();
    if (!racy)
        write_as(0);
    if (rank != 2)
        MPI_Accumulate(&one, 1, MPI_INT, 2, w.at[2], 1, MPI_INT, MPI_SUM, w.win), MPI_Win_flush(2, w.win);
    if (racy)
        write_as(0); // !
    while (rank == 2 && count < 2)
        MPI_Fetch_and_op(NULL, &count, MPI_INT, 2, w.at[2], MPI_NO_OP, w.win), MPI_Win_flush_local(2, w.win);
    write_as(2); // !
    end();
}

// conflicting operations
static void flag_is_set_early(int racy)
{
    begin();
    if (!racy)
        write_as(0);
    if (rank == 0)
        MPI_Put(&one, 1, MPI_INT, 2, w.at[2] + 4, 1, MPI_INT, w.win), MPI_Win_flush(2, w.win);
    /* On a shared window ferry assumes that MPI_Win_sync follows what is complete, so the loop ends first. */
    if (racy && rank == 0)
        usleep(100000);
    if (racy)
        write_as(0); // !
    while (rank == 2 && !own[1])
        MPI_Win_sync(w.win);
    write_as(2); // !
    end();
}

/* Its owner sets the flag by a store, and the other rank polls from afar. */
static void flag_is_stored(int racy)
{
    int flag = 0;
    if (racy)
        return;
    begin();
    write_as(0);
    if (rank == 0)
        MPI_Win_sync(w.win), own[2] = 1, MPI_Win_sync(w.win);
    while (rank == 2 && !flag)
        MPI_Fetch_and_op(NULL, &flag, MPI_INT, 0, w.at[0] + 8, MPI_NO_OP, w.win), MPI_Win_flush(0, w.win);
    write_as(2);
    end();
}

const struct race order[] = {
    CASE(barrier_is_missing),         CASE(update_is_lost),             CASE(locks_are_shared),
    CASE(lock_all_meets_a_lock),      CASE(message_has_another_tag),    CASE(message_has_another_communicator),
    CASE(receives_end_out_of_order),  CASE(message_is_probed),          CASE(requests_are_persistent),
    CASE(third_rank_passes_it_on),    CASE(send_is_not_synchronous),    CASE(broadcast_has_another_root),
    CASE(reduction_has_another_root), CASE(scan_runs_the_other_way),    CASE(barrier_has_other_ranks),
    CASE(barrier_is_between_groups),  CASE(barrier_has_begun_before),   CASE(ranks_are_no_neighbours),
    CASE(another_window_is_exposed),  CASE(another_window_has_a_fence), CASE(counter_is_raised_early),
    CASE(flag_is_set_early),          CASE(flag_is_stored),             CASE(synchronous_send_is_received_early),
    CASE(synchronous_sends_cross),    CASE(synchronous_send_has_no_receipt), CASE(broadcast_is_empty),
    CASE(exchange_is_sparse),         CASE(share_of_a_sum_is_empty),    CASE(gather_takes_nothing_from_the_writer),
    CASE(gather_between_groups_leaves_out_the_writer), {0},
};
