// What ferry holds in this process, seen from outside it.
#define _GNU_SOURCE
#include "check.h"
#include <dlfcn.h>
#include <glob.h>
#include <netdb.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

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

int threads_named(const char *name) { return lines_with("/proc/self/task/*/comm", name); }
int ferry_threads(void) { return threads_named("ferry-"); }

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
static int segments(long *bytes)
{
    enum { MOST = 4096 };
    unsigned long start, end, id, ids[MOST];
    char line[1024];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (*bytes = 0; fgets(line, sizeof line, maps);) {
        if (!strstr(line, "/SYSV") || sscanf(line, "%lx-%lx %*s %*s %*s %lu", &start, &end, &id) != 3)
            continue;
        int known = 0;
        while (known < count && ids[known] != id)
            known++;
        if (known == count && count < MOST)
            ids[count++] = id;
        *bytes += end - start;
    }
    fclose(maps);
    return count;
}

int ferry_segments(void) { return segments(&(long){0}); }

long ferry_mapped_bytes(void)
{
    long bytes;
    segments(&bytes);
    return bytes;
}

long memory_figure(const char *name)
{
    char line[200];
    long kib = -1;
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0 && line[strlen(name)] == ':')
            kib = atol(line + strlen(name) + 1);
    fclose(file);
    return 1024 * kib;
}

long address_space(void)
{
    long pages = 0;
    FILE *statm = fopen("/proc/self/statm", "r");
    same("fields of statm", 0, fscanf(statm, "%ld", &pages), 1);
    fclose(statm);
    return pages * sysconf(_SC_PAGESIZE);
}

int ferry_connections(void)
{
    struct socket_list sockets;
    int connections = 0;
    ferry_sockets(&sockets);
    for (int i = 0; i < sockets.count; i++)
        connections += !sockets.entries[i].listens;
    return connections;
}

/* Whether ferry made the latest socket with each descriptor. */
static _Atomic char is_ferrys[1024];

static int note(int fd, void *caller)
{
    if (fd >= 0 && fd < (int)sizeof is_ferrys)
        is_ferrys[fd] = is_in_ferry(caller);
    return fd;
}

#define NOTED(name, ...) note(((typeof(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__), __builtin_return_address(0))

int socket(int domain, int type, int protocol) { return NOTED(socket, domain, type, protocol); }
int accept(int fd, __SOCKADDR_ARG address, socklen_t *length) { return NOTED(accept, fd, address, length); }
int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags) { return NOTED(accept4, fd, address, length, flags); }

void ferry_sockets(struct socket_list *list)
{
    list->count = 0;
    for (int fd = 0; fd < (int)sizeof is_ferrys && list->count < 64; fd++) {
        struct socket_entry *entry = &list->entries[list->count];
        struct sockaddr_storage storage;
        struct sockaddr *address = (struct sockaddr *)&storage;
        socklen_t length = sizeof storage, flag_length = sizeof(int);
        entry->fd = fd;
        if (is_ferrys[fd] && getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &entry->listens, &flag_length) == 0 &&
            (entry->listens ? getsockname : getpeername)(fd, address, &length) == 0)
            list->count += getnameinfo(address, length, entry->host, sizeof entry->host, entry->port, sizeof entry->port,
                                       NI_NUMERICHOST | NI_NUMERICSERV) == 0;
    }
}
