#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <glob.h>
#include <stdarg.h>
#include <time.h>

int rank, size;
_Atomic int failures;
const char *stage = "-";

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
    if (rank == 0 && all + failures == 0)
        printf("ok\n");
    return all + failures != 0;
}

void nap_ms(long ms)
{
    struct timespec t = {ms / 1000, ms % 1000 * 1000000};
    while (nanosleep(&t, &t) != 0) {
    }
}

void for_each_flavor(int end, void (*run)(int flavor))
{
    static const char *const names[FLAVORS] = {"create", "allocate", "dynamic"};
    for (int flavor = 0; flavor < end; flavor++) {
        stage = names[flavor];
        run(flavor);
    }
}

struct window open_window(int flavor, MPI_Aint bytes, MPI_Comm comm)
{
    struct window w = {.flavor = flavor};
    MPI_Aint first = 0;
    int me;
    MPI_Comm_rank(comm, &me);
    if (flavor == ALLOCATE) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, comm, &w.base, &w.win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, me, 0, w.win);
        memset(w.base, 0, bytes);
        MPI_Win_unlock(me, w.win);
    } else {
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &w.base);
        memset(w.base, 0, bytes);
        if (flavor == CREATE) {
            MPI_Win_create(w.base, bytes, 1, MPI_INFO_NULL, comm, &w.win);
        } else {
            MPI_Win_create_dynamic(MPI_INFO_NULL, comm, &w.win);
            MPI_Win_attach(w.win, w.base, bytes);
            MPI_Get_address(w.base, &first);
        }
    }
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
        MPI_Free_mem(w->base);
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

int is_in_ferry(const void *address)
{
    Dl_info object;
    return dladdr(address, &object) && strstr(object.dli_fname, "mca_osc_ferry");
}

static int lines_with(const char *pattern, const char *text)
{
    glob_t files;
    char line[512];
    int count = 0;
    glob(pattern, 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        FILE *file = fopen(files.gl_pathv[i], "r");
        while (file && fgets(line, sizeof line, file))
            count += strstr(line, text) != NULL;
        if (file)
            fclose(file);
    }
    globfree(&files);
    return count;
}

int ferry_threads(void) { return lines_with("/proc/self/task/*/comm", "ferry-"); }

long ferry_thread_turns(void)
{
    glob_t files;
    long total = 0;
    glob("/proc/self/task/*/status", 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        char line[512];
        long switches;
        FILE *file = lines_with(files.gl_pathv[i], "Name:\tferry-") ? fopen(files.gl_pathv[i], "r") : NULL;
        while (file && fgets(line, sizeof line, file)) {
            if (sscanf(line, "%*[a-z]_ctxt_switches: %ld", &switches) == 1)
                total += switches;
            /* A thread that spins on a free core is never switched out. */
            total += strstr(line, "(running)") ? clock() : 0;
        }
        if (file)
            fclose(file);
    }
    globfree(&files);
    return total;
}

/* Nothing else in these jobs makes System V segments. */
int ferry_segments(void) { return lines_with("/proc/self/maps", "/SYSV"); }

/* Every way of making a window is intercepted, to prove who serves it. */

static int prove(int code, MPI_Win *win)
{
    if (code == MPI_SUCCESS)
        CHECK(strcmp(hint_of(*win, "ferry_transports"), "shm") == 0, "ferry_transports is %s", hint_of(*win, "ferry_transports"));
    return code;
}

int MPI_Win_create(void *base, MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
    return prove(PMPI_Win_create(base, bytes, unit, info, comm, win), win);
}

int MPI_Win_allocate(MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win)
{
    return prove(PMPI_Win_allocate(bytes, unit, info, comm, base, win), win);
}

int MPI_Win_allocate_shared(MPI_Aint bytes, int unit, MPI_Info info, MPI_Comm comm, void *base, MPI_Win *win)
{
    return prove(PMPI_Win_allocate_shared(bytes, unit, info, comm, base, win), win);
}

int MPI_Win_create_dynamic(MPI_Info info, MPI_Comm comm, MPI_Win *win)
{
    return prove(PMPI_Win_create_dynamic(info, comm, win), win);
}
