#include "check.h"
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

int rank, size;
_Atomic int failures;
const char *stage = "-", *window_hints;

void fail(const char *format, ...)
{
    char text[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (failures++ < 12)
        printf("rank %d [%s]: %s\n", rank, stage, text);
    fflush(stdout);
}

void same(const char *what, long index, long long got, long long want)
{
    CHECK(got == want, "%s[%ld] is %lld, expected %lld", what, index, got, want);
}

void expect_class(const char *what, int code, int want)
{
    int class = -1;
    MPI_Error_class(code, &class);
    CHECK(class == want, "%s: error class %d, expected %d", what, class, want);
}

static void start_at(int wanted)
{
    int level;
    MPI_Init_thread(NULL, NULL, wanted, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    same("thread level", 0, level, wanted);
}

void start(void) { start_at(MPI_THREAD_SINGLE); }
void start_threaded(void) { start_at(MPI_THREAD_MULTIPLE); }

int finish(void)
{
    int mine = failures, all;
    MPI_Allreduce(&mine, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Finalize();
    same("ferry's threads after finalize", 0, ferry_threads(), 0);
    same("ferry's segments after finalize", 0, ferry_segments(), 0);
    same("queue pairs and registrations after finalize", 0, verbs.queue_pairs + verbs.regions, 0);
    if (rank == 0 && all + failures == 0)
        printf("ok\n");
    return all + failures != 0;
}

void *alloc_mem(MPI_Aint bytes)
{
    void *base;
    MPI_Alloc_mem(bytes, MPI_INFO_NULL, &base);
    return base;
}

void nap_ms(long ms)
{
    struct timespec t = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&t, &t) != 0) {
    }
}

MPI_Group only_rank(int member)
{
    MPI_Group all, group = MPI_GROUP_EMPTY;
    MPI_Comm_group(MPI_COMM_WORLD, &all);
    if (member >= 0 && member < size)
        MPI_Group_incl(all, 1, &member, &group);
    MPI_Group_free(&all);
    return group;
}

void for_each_flavor(int end, void (*run)(int flavor))
{
    static const char *const names[FLAVORS] = {"create", "allocate", "dynamic"};
    for (int flavor = 0; flavor < end; flavor++) {
        stage = names[flavor];
        run(flavor);
    }
}

int uses_alloc_mem(void) { return getenv("OMPI_MCA_osc_ferry_alloc_mem") != NULL; }

struct window open_window(int flavor, MPI_Aint bytes, MPI_Comm comm)
{
    struct window w = {.flavor = flavor};
    MPI_Aint first = 0;
    MPI_Info info = MPI_INFO_NULL;
    if (window_hints)
        MPI_Info_create(&info), MPI_Info_set(info, window_hints, "true");
    if (flavor == ALLOCATE) {
        MPI_Win_allocate(bytes, 1, info, comm, &w.base, &w.win);
    } else {
        if (uses_alloc_mem())
            MPI_Alloc_mem(bytes, MPI_INFO_NULL, &w.base);
        else
            w.base = malloc(bytes);
        memset(w.base, 0, bytes);
        if (flavor == CREATE) {
            MPI_Win_create(w.base, bytes, 1, info, comm, &w.win);
        } else {
            MPI_Win_create_dynamic(info, comm, &w.win);
            MPI_Win_attach(w.win, w.base, bytes);
            MPI_Get_address(w.base, &first);
        }
    }
    if (window_hints)
        MPI_Info_free(&info);
    MPI_Allgather(&first, 1, MPI_AINT, w.at, 1, MPI_AINT, comm);
    return w;
}

void close_window(struct window *w, MPI_Comm comm)
{
    MPI_Barrier(comm);
    if (w->flavor == DYNAMIC)
        MPI_Win_detach(w->win, w->base);
    MPI_Win_free(&w->win);
    if (w->flavor != ALLOCATE)
        uses_alloc_mem() ? (void)MPI_Free_mem(w->base) : free(w->base);
}

void begin_local(MPI_Win win)
{
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
}

void end_local(MPI_Win win)
{
    MPI_Win_unlock(rank, win);
    MPI_Barrier(MPI_COMM_WORLD);
}

const char *hint_of(MPI_Win win, const char *key)
{
    static _Thread_local char text[64];
    MPI_Info info;
    int found;
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, key, sizeof text - 1, text, &found);
    MPI_Info_free(&info);
    return found ? text : "missing";
}

/* Every way of making a window is intercepted, to prove that ferry serves it and over what. */

static int prove(int code, MPI_Win *win, MPI_Comm comm, int obeys_transports)
{
    const char *allowed = getenv("OMPI_MCA_osc_ferry_transports");
    char own[64] = "", hosts[MAX_RANKS][64];
    int ranks, has_near = 0, has_far = 0;
    if (code != MPI_SUCCESS)
        return code;
    MPI_Comm_size(comm, &ranks);
    gethostname(own, sizeof own - 1);
    MPI_Allgather(own, sizeof own, MPI_CHAR, hosts, sizeof own, MPI_CHAR, comm);
    for (int a = 0; a < ranks; a++)
        for (int b = 0; b < a; b++)
            *(strcmp(hosts[a], hosts[b]) ? &has_far : &has_near) = 1;
    int is_forced = obeys_transports && allowed && !strchr("^", *allowed) && !strstr(allowed, "shm");
    const char *mixed = allowed && strcmp(allowed, "shm,ofi") == 0 ? allowed : runs_on_verbs() ? "shm,verbs" : "shm,tcp";
    const char *want = is_forced ? (strstr(allowed, "tcp") ? "tcp" : "verbs") : !has_far ? "shm" : has_near ? mixed : mixed + strlen("shm,");
    const char *got = hint_of(*win, "ferry_transports");
    CHECK(strcmp(got, want) == 0, "ferry_transports is %s, expected %s", got, want);
    return code;
}

int MPI_Win_create(void *base, MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
    return prove(PMPI_Win_create(base, bytes, unit, info, comm, win), win, comm, 1);
}

int MPI_Win_allocate(MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win)
{
    return prove(PMPI_Win_allocate(bytes, unit, info, comm, base, win), win, comm, 1);
}

int MPI_Win_allocate_shared(MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win)
{
    return prove(PMPI_Win_allocate_shared(bytes, unit, info, comm, base, win), win, comm, 0);
}

int MPI_Win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
    return prove(PMPI_Win_create_dynamic(info, comm, win), win, comm, 1);
}
