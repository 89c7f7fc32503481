// Preloaded by scripts/soak, it injects the kinds of fault that SOAK_FAULTS names, at moments drawn
// from SOAK_SEED. Only ferry's calls fail. Each fault prints "injected KIND 1".
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <unistd.h>

#define REAL(name) ((typeof(&name))dlsym(RTLD_NEXT, #name))
#define CALLER __builtin_return_address(0)

static long setting(const char *name) { return getenv(name) ? atol(getenv(name)) : 0; }
static bool is_wanted(const char *kind) { return getenv("SOAK_FAULTS") && strstr(getenv("SOAK_FAULTS"), kind); }
static bool is_victim(void) { return setting("OMPI_COMM_WORLD_RANK") == setting("SOAK_VICTIM"); }
static void announce(const char *kind) { dprintf(STDOUT_FILENO, "injected %s 1\n", kind); }

static bool is_in_ferry(const void *address)
{
    Dl_info object;
    return dladdr(address, &object) && strstr(object.dli_fname, "mca_osc_ferry");
}

static unsigned draw(unsigned end)
{
    static _Atomic unsigned draws;
    unsigned state = setting("SOAK_SEED") * 7919 + setting("OMPI_COMM_WORLD_RANK") * 104729 + draws++;
    return rand_r(&state) % end;
}

/* Faults that a job must survive. */

struct fault {
    const char *kind;
    unsigned one_in;
    int error;
    _Atomic bool has_struck;
};

/* The victim's first call always fails, so that even a short job meets every fault. */
static bool strikes(struct fault *fault, const void *caller)
{
    if (!is_wanted(fault->kind) || !is_in_ferry(caller))
        return false;
    if ((fault->has_struck || !is_victim()) && draw(fault->one_in) != 0)
        return false;
    fault->has_struck = true;
    announce(fault->kind);
    errno = fault->error;
    return true;
}

int shmget(key_t key, size_t bytes, int flags)
{
    static struct fault fault = {.kind = "allocation", .one_in = 4, .error = ENOSPC};
    return strikes(&fault, CALLER) ? -1 : REAL(shmget)(key, bytes, flags);
}

void *shmat(int id, const void *address, int flags)
{
    static struct fault fault = {.kind = "allocation", .one_in = 16, .error = ENOMEM};
    return strikes(&fault, CALLER) ? (void *)-1 : REAL(shmat)(id, address, flags);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument)
{
    static struct fault fault = {.kind = "allocation", .one_in = 8, .error = EAGAIN};
    return strikes(&fault, CALLER) ? fault.error : REAL(pthread_create)(thread, attributes, run, argument);
}

#undef ibv_reg_mr
struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *address, size_t bytes, int access)
{
    static struct fault fault = {.kind = "registration", .one_in = 16, .error = ENOMEM};
    if (strikes(&fault, CALLER))
        return NULL;
    /* RTLD_NEXT would miss a library that was loaded privately. The caller keeps it loaded. */
    void *library = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
    typeof(&ibv_reg_mr) real = dlsym(library, "ibv_reg_mr");
    dlclose(library);
    return real(domain, address, bytes, access);
}

int listen(int fd, int backlog)
{
    static struct fault fault = {.kind = "connection", .one_in = 8, .error = ENOBUFS};
    return strikes(&fault, CALLER) ? -1 : REAL(listen)(fd, backlog);
}

/* Whether ferry made the latest socket with each descriptor. */
static _Atomic bool is_ferrys[1024];

static int note(int fd, const void *caller)
{
    if (fd >= 0 && fd < (int)sizeof is_ferrys)
        is_ferrys[fd] = is_in_ferry(caller);
    return fd;
}

int socket(int domain, int type, int protocol) { return note(REAL(socket)(domain, type, protocol), CALLER); }

int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
    static struct fault shortage = {.kind = "connection", .one_in = 4, .error = EMFILE};
    static struct fault hang_up = {.kind = "connection", .one_in = 2, .error = ECONNABORTED};
    static _Atomic int spare_redials = 3; /* a caller gives up after four */
    if (strikes(&shortage, CALLER))
        return -1;
    int accepted = REAL(accept4)(fd, address, length, flags);
    if (accepted < 0 || spare_redials <= 0 || !strikes(&hang_up, CALLER))
        return note(accepted, CALLER);
    spare_redials--;
    close(accepted);
    return -1;
}

/* Faults that lose the victim. */

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t length)
{
    static struct fault fault = {.kind = "refusal", .one_in = 1, .error = ECONNREFUSED};
    return is_victim() && strikes(&fault, CALLER) ? -1 : REAL(connect)(fd, address, length);
}

static void *vanish(void *unused)
{
    struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
    usleep(draw(1000) * 1000);
    announce(is_wanted("kill") ? "kill" : "reset");
    if (is_wanted("kill"))
        raise(SIGKILL);
    for (int fd = 0; fd < (int)sizeof is_ferrys; fd++)
        if (is_ferrys[fd]) /* this aborts a connection, and closes a listener */
            REAL(connect)(fd, &nowhere, sizeof nowhere);
    return unused;
}

/* After the first fence, every rank has left the collectives that made the windows. */
int MPI_Win_fence(int assertion, void *window)
{
    static _Atomic bool is_doomed;
    pthread_t thread;
    int code = REAL(MPI_Win_fence)(assertion, window);
    if (!is_doomed && is_victim() && (is_wanted("kill") || is_wanted("reset"))) {
        is_doomed = true;
        pthread_create(&thread, NULL, vanish, NULL);
    }
    return code;
}
