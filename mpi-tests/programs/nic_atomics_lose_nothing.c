// The owner of a word, a rank on its host and ranks on another all update it at once, by every kind
// of atomic. NICs do that only if every rank gives the hint.
// ranks: 4
#include "check.h"
#include <stddef.h>

enum { ROUNDS = 60 };
struct __attribute__((packed)) counters {
    int64_t sum, swapped, several[3];
    double real;
    int32_t narrow;
    int64_t unaligned;
};
#define AT(field) 0, w.at[0] + offsetof(struct counters, field)
static int hinting_ranks;

static void run(int flavor)
{
    window_hints = rank < hinting_ranks ? "acc_single_intrinsic" : NULL;
    struct window w = open_window(flavor, sizeof(struct counters), MPI_COMM_WORLD);
    int is_by_nic = runs_on_verbs() && hinting_ranks == size;
    int64_t ones[] = {1, 1, 1}, ticket, tickets = 0, guess = 0, found, n = ROUNDS * size;
    if (window_hints)
        same("the hint in effect", 0, strcmp(hint_of(w.win, window_hints), "true") == 0, is_by_nic);
    reset_work_counts();
    MPI_Win_lock_all(0, w.win);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Fetch_and_op(ones, &ticket, MPI_INT64_T, AT(sum), MPI_SUM, w.win);
        MPI_Accumulate(ones, 3, MPI_INT64_T, AT(several), 3, MPI_INT64_T, MPI_SUM, w.win);
        MPI_Accumulate(&(double){1}, 1, MPI_DOUBLE, AT(real), 1, MPI_DOUBLE, MPI_SUM, w.win);
        MPI_Accumulate(&(int32_t){1}, 1, MPI_INT32_T, AT(narrow), 1, MPI_INT32_T, MPI_SUM, w.win);
        MPI_Accumulate(ones, 1, MPI_INT64_T, AT(unaligned), 1, MPI_INT64_T, MPI_SUM, w.win);
        MPI_Fetch_and_op(NULL, &found, MPI_INT64_T, AT(sum), MPI_NO_OP, w.win);
        MPI_Win_flush_local(0, w.win);
        CHECK(found > ticket, "a read of %ld overtook the add to %ld", found, ticket);
        tickets += ticket;
        for (;; guess = found) {
            MPI_Compare_and_swap(&(int64_t){guess + 1}, &guess, &found, MPI_INT64_T, AT(swapped), w.win);
            MPI_Win_flush(0, w.win);
            if (found == guess)
                break;
        }
    }
    MPI_Win_unlock_all(w.win);
    CHECK(is_by_nic ? verbs.atomics >= 7 * ROUNDS : verbs.atomics == 0, "%ld NIC atomics", verbs.atomics);
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    same("the sum of all tickets", 0, tickets, n * (n - 1) / 2);
    begin_local(w.win);
    struct counters *c = w.base;
    int64_t all[] = {c->sum, c->swapped, c->several[0], c->several[2], c->real, c->narrow, c->unaligned};
    for (int i = 0; i < 7; i++)
        same("counter", i, all[i], rank == 0 ? n : 0);
    end_local(w.win);
    close_window(&w, MPI_COMM_WORLD);
}

int main(void)
{
    start();
    hinting_ranks = size;
    for_each_flavor(FLAVORS, run);
    hinting_ranks = size - 1;
    for_each_flavor(ALLOCATE, run);
    return finish();
}
