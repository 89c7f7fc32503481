// Stands in for libxpmem, with no kernel module, and aborts on what the real one punishes. It must be preloaded.
//
// Before main(), it moves the program's variables and its first GiB of heap onto a file, at offsets equal to their
// addresses. An attachment maps that file. Any other page raises SIGBUS, as one that XPMEM cannot pin does, and
// so does every page once its owner has ended.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "fake XPMEM: not %s\n", #condition), abort()))
enum { PAGE = 4096, HEAP = 1 << 30, MOST = 4096, FD_BITS = 20, READ_WRITE = PROT_READ | PROT_WRITE };
static const size_t ADDRESS_LIMIT = (1ul << 47) - PAGE;

struct range {
    size_t start, end;
};
struct xpmem_addr {
    int64_t apid;
    off_t offset;
};
/* The first page of the file. */
struct header {
    struct range shared[2], hidden;
    int segments;
};

static struct header *own;
static int file, empty_file, pid, fork_pipe[2];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct range attachments[MOST];
/* For tests. */
_Atomic long fake_xpmem_attaches, fake_xpmem_attachments, fake_xpmem_permits, fake_xpmem_refuses;

void fake_xpmem_hide(void *page) { own->hidden = (struct range){(size_t)page, (size_t)page + PAGE}; }

static size_t round_up(size_t address) { return (address + PAGE - 1) / PAGE * PAGE; }

static void *map(size_t address, size_t bytes, int flags, int fd, size_t offset)
{
    return (void *)syscall(SYS_mmap, address, bytes, READ_WRITE, flags | MAP_NORESERVE, fd, offset);
}

static void share(struct range pages, size_t used)
{
    REQUIRE(pwrite(file, (void *)pages.start, used, pages.start) == (ssize_t)used);
    REQUIRE(map(pages.start, pages.end - pages.start, MAP_SHARED | MAP_FIXED, file, pages.start) != MAP_FAILED);
}

static int find_variables(struct dl_phdr_info *program, size_t size, void *found)
{
    struct range *pages = found;
    for (const ElfW(Phdr) *part = program->dlpi_phdr; part < program->dlpi_phdr + program->dlpi_phnum; part++) {
        size_t end = round_up(program->dlpi_addr + part->p_vaddr + part->p_memsz);
        pages->start = part->p_type == PT_GNU_RELRO ? end : pages->start;
        pages->end = part->p_type == PT_LOAD ? end : pages->end;
    }
    return size > 0;
}

static void before_fork(void) { REQUIRE(pipe(fork_pipe) == 0); }

static void await_child(void)
{
    char nothing;
    close(fork_pipe[1]);
    while (read(fork_pipe[0], &nothing, 1) < 0) {
    }
    close(fork_pipe[0]);
}

static void copy_for_child(void)
{
    for (struct range *it = own->shared; getppid() == pid && it < own->shared + 2; it++) {
        map(it->start, it->end - it->start, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
        for (size_t at = it->start, hole; (at = lseek(file, at, SEEK_DATA)) < it->end; at = hole) {
            hole = lseek(file, at, SEEK_HOLE), hole = hole < it->end ? hole : it->end;
            REQUIRE(pread(file, (void *)at, hole - at, at) > 0);
        }
    }
    memset(attachments, 0, sizeof attachments);
    close(fork_pipe[0]), close(fork_pipe[1]);
}

__attribute__((constructor)) static void start(void)
{
    pid = getpid(), file = memfd_create("xpmem", MFD_CLOEXEC), empty_file = memfd_create("empty", MFD_CLOEXEC);
    REQUIRE(ftruncate(file, ADDRESS_LIMIT) == 0);
    own = map(0, PAGE, MAP_SHARED, file, 0);
    mallopt(M_MMAP_MAX, 0), mallopt(M_ARENA_MAX, 1), mallopt(M_TRIM_THRESHOLD, -1), mallopt(M_TOP_PAD, HEAP);
    void *volatile first = malloc(1 << 20);
    free(first);
    struct mallinfo2 heap = mallinfo2();
    own->shared[0] = (struct range){((size_t)sbrk(0) - heap.arena) / PAGE * PAGE, (size_t)sbrk(0)};
    share(own->shared[0], heap.arena - heap.keepcost + 2 * PAGE);
    dl_iterate_phdr(find_variables, &own->shared[1]);
    if (own->shared[1].start < own->shared[1].end)
        share(own->shared[1], own->shared[1].end - own->shared[1].start);
    pthread_atfork(before_fork, await_child, copy_for_child);
}

__attribute__((destructor)) static void check_for_leaks(void)
{
    int (*finalized)(int *) = dlsym(RTLD_DEFAULT, "MPI_Finalized"), is_over = 0;
    if (finalized && getpid() == pid && finalized(&is_over) == 0 && is_over)
        REQUIRE(own->segments + fake_xpmem_permits + fake_xpmem_attachments == 0);
}

int xpmem_version(void) { return 0x26005; }

int64_t xpmem_make(void *address, size_t bytes, int permit_type, void *mode)
{
    REQUIRE(address == NULL && bytes == SIZE_MAX && permit_type == 1 && mode == (void *)0600);
    own->segments++;
    return (int64_t)pid << FD_BITS | file;
}

int xpmem_remove(int64_t segment)
{
    REQUIRE(segment >> FD_BITS == pid && own->segments-- > 0);
    return 0;
}

static void *truncate_at_death(void *argument)
{
    int64_t both = (intptr_t)argument;
    struct pollfd process = {both >> FD_BITS, POLLIN, 0};
    while (poll(&process, 1, -1) < 0) {
    }
    REQUIRE(ftruncate(both % (1 << FD_BITS), 0) == 0);
    return NULL;
}

/* A permit is a descriptor of the owner's file. */
int64_t xpmem_get(int64_t segment, int flags, int permit_type, void *mode)
{
    char path[64];
    pthread_t watcher;
    REQUIRE(flags == 2 && permit_type == 1 && mode == NULL);
    sprintf(path, "/proc/%d/fd/%d", (int)(segment >> FD_BITS), (int)(segment % (1 << FD_BITS)));
    int64_t process = syscall(SYS_pidfd_open, segment >> FD_BITS, 0), permit = open(path, O_RDWR | O_CLOEXEC);
    if (process < 0 || permit < 0)
        return -1;
    pthread_create(&watcher, NULL, truncate_at_death, (void *)(process << FD_BITS | dup(permit)));
    fake_xpmem_permits++;
    return permit;
}

int xpmem_release(int64_t permit)
{
    REQUIRE(close(permit) == 0 && fake_xpmem_permits-- > 0);
    return 0;
}

static void map_part(size_t here, struct range attached, struct range part, int fd)
{
    size_t start = part.start > attached.start ? part.start : attached.start;
    size_t end = part.end < attached.end ? part.end : attached.end;
    if (start < end)
        map(here + start - attached.start, end - start, MAP_SHARED | MAP_FIXED, fd, start);
}

void *xpmem_attach(struct xpmem_addr place, size_t bytes, void *wanted)
{
    struct header theirs;
    struct range attached = {place.offset, place.offset + round_up(bytes)}, *entry = attachments;
    REQUIRE(place.offset % PAGE == 0 && bytes > 0 && wanted == NULL);
    if (fake_xpmem_refuses || attached.end > ADDRESS_LIMIT || pread(place.apid, &theirs, sizeof theirs, 0) <= 0)
        return errno = EINVAL, MAP_FAILED;
    size_t here = (size_t)map(0, bytes, MAP_SHARED, empty_file, 0);
    if (here == (size_t)MAP_FAILED)
        return MAP_FAILED;
    map_part(here, attached, theirs.shared[0], place.apid), map_part(here, attached, theirs.shared[1], place.apid);
    map_part(here, attached, theirs.hidden, empty_file);
    syscall(SYS_madvise, here, bytes, MADV_DONTFORK);
    pthread_mutex_lock(&mutex);
    while (entry->end)
        REQUIRE(++entry < attachments + MOST);
    *entry = (struct range){here, here + round_up(bytes)};
    pthread_mutex_unlock(&mutex);
    fake_xpmem_attaches++;
    fake_xpmem_attachments++;
    return (void *)here;
}

int xpmem_detach(void *address)
{
    struct range *entry = attachments, pages;
    pthread_mutex_lock(&mutex);
    while (entry->start != (size_t)address)
        REQUIRE(++entry < attachments + MOST);
    pages = *entry, *entry = (struct range){0};
    pthread_mutex_unlock(&mutex);
    fake_xpmem_attachments--;
    return syscall(SYS_munmap, pages.start, pages.end - pages.start);
}

static void require_no_attachment(void *address, size_t bytes)
{
    for (struct range *it = attachments; it < attachments + MOST; it++)
        REQUIRE(it->end <= (size_t)address || (size_t)address + bytes <= it->start);
}

int munmap(void *address, size_t bytes)
{
    require_no_attachment(address, bytes);
    return syscall(SYS_munmap, address, bytes);
}

void *mmap(void *address, size_t bytes, int access, int flags, int fd, off_t offset)
{
    if (flags & MAP_FIXED)
        require_no_attachment(address, bytes);
    return (void *)syscall(SYS_mmap, address, bytes, access, flags, fd, offset);
}
