// The MPI_T variables count from when a handle is allocated, also on windows that exist by then. It
// prints their names.
#include "check.h"
#include <dlfcn.h>

enum { MOST = 64 };
static struct variable {
    char name[64];
    MPI_T_pvar_handle handle;
    int is_timer;
} variables[MOST];
static int count;
static MPI_T_pvar_session session;

static void allocate_handles(void)
{
    int all, level, class, bind, is_read_only, is_continuous, is_atomic, values;
    MPI_Datatype type;
    MPI_T_enum unused;
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_get_num(&all);
    for (int i = 0; i < all; i++) {
        struct variable *it = &variables[count];
        int length = sizeof it->name, help_length = 0;
        if (MPI_T_pvar_get_info(i, it->name, &length, &level, &class, &type, &unused, NULL, &help_length, &bind,
                                &is_read_only, &is_continuous, &is_atomic) != MPI_SUCCESS ||
            !strstr(it->name, "osc_ferry_"))
            continue;
        it->is_timer = strstr(it->name, "_time") != NULL;
        int of_count = strstr(it->name, "_bytes") ? MPI_T_PVAR_CLASS_AGGREGATE : MPI_T_PVAR_CLASS_COUNTER;
        same(it->name, 0, class, it->is_timer ? MPI_T_PVAR_CLASS_TIMER : of_count);
        CHECK(type == (it->is_timer ? MPI_DOUBLE : MPI_UNSIGNED_LONG_LONG) && bind == MPI_T_BIND_NO_OBJECT && is_continuous && help_length > 1,
              "%s is described wrongly", it->name);
        same("allocating a handle", i, MPI_T_pvar_handle_alloc(session, i, NULL, &it->handle, &values), MPI_SUCCESS);
        same("values", i, values, 1);
        count++;
    }
}

/* Those that the list leaves out must be zero. */
static void expect(const char *list)
{
    char got[1000] = "";
    for (int i = 0; i < count; i++) {
        unsigned long long value = -1;
        MPI_T_pvar_read(session, variables[i].handle, &value);
        if (value && !variables[i].is_timer)
            sprintf(got + strlen(got), "%s=%llu ", variables[i].name + strlen("osc_ferry_"), value);
    }
    CHECK(strcmp(got, rank == 0 ? list : "") == 0, "counted %s", got);
}

static double seconds(const char *name)
{
    double value = -1;
    for (int i = 0; i < count; i++)
        if (strcmp(variables[i].name, name) == 0)
            MPI_T_pvar_read(session, variables[i].handle, &value);
    return value;
}

static void operate(MPI_Win win)
{
    int data[3] = {0}, result;
    MPI_Win_fence(0, win);
    for (int i = 0; rank == 0 && i < 2; i++) {
        MPI_Put(data, 3, MPI_INT, 1, 0, 3, MPI_INT, win);
        MPI_Accumulate(data, 2, MPI_INT, 1, 16, 2, MPI_INT, MPI_SUM, win);
    }
    if (rank == 0)
        MPI_Get(&result, 1, MPI_INT, 1, 32, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
}

/* The function that serves MPI_Put: the fifth in the module, which is the last pointer of a window. */
static void *put_of(MPI_Win win)
{
    size_t bytes = ((size_t *)dlsym(NULL, "ompi_win_t_class"))[7];
    return ((void ***)((char *)win + bytes))[-2][4];
}

#define MAPPED                                                                                                \
    "loads_and_stores_puts=2 loads_and_stores_puts_bytes=24 loads_and_stores_gets=1 "                         \
    "loads_and_stores_gets_bytes=4 loads_and_stores_atomics=2 loads_and_stores_atomics_bytes=16 "
#define MESSAGES                                                                                              \
    "shm_messages_puts=2 shm_messages_puts_bytes=24 shm_messages_gets=1 shm_messages_gets_bytes=4 "           \
    "shm_messages_atomics=2 shm_messages_atomics_bytes=16 "

int main(void)
{
    int level;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &level);
    start();
    struct window earlier = open_window(ALLOCATE, 64, MPI_COMM_WORLD);
    void *shortcut = put_of(earlier.win);
    operate(earlier.win);
    allocate_handles();
    expect("");
    CHECK(seconds("osc_ferry_fence_time") == 0, "a timer does not start at zero");
    MPI_Barrier(MPI_COMM_WORLD);
    double before = MPI_Wtime();
    nap_ms(rank * 300);
    operate(earlier.win);
    double waited = seconds("osc_ferry_fence_time"), passed = MPI_Wtime() - before;
    CHECK(waited <= passed && (rank == 1 || waited > passed / 2), "%g s of %g in fences", waited, passed);
    CHECK(seconds("osc_ferry_lock_time") == 0 && seconds("osc_ferry_create_time") == 0, "other timers have run");
    expect(MAPPED);
    struct window later = open_window(CREATE, 64, MPI_COMM_WORLD);
    operate(later.win);
    expect(MAPPED MESSAGES);
    close_window(&later, MPI_COMM_WORLD);
    CHECK(seconds("osc_ferry_create_time") > 0 && seconds("osc_ferry_free_time") > 0, "no time for a window");

    MPI_T_pvar_handle_free(session, &variables[0].handle);
    CHECK(put_of(earlier.win) != shortcut, "the shortcuts are back while handles are left");
    MPI_T_pvar_session_free(&session);
    CHECK(put_of(earlier.win) == shortcut, "the shortcuts are not back");
    close_window(&earlier, MPI_COMM_WORLD);
    for (int i = 0; rank == 0 && i < count; i++)
        printf("%s\n", variables[i].name);
    MPI_T_finalize();
    return finish();
}
