// A child has the blocks from MPI_Alloc_mem as they were at the fork, and neither process sees the
// other's later stores. Pages that nobody has touched are not made for that, and protected ones or
// ones that are kept from children do no harm. It takes no descriptor.
// ranks: 2
// needs: shm
#include "check.h"
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BLOCKS = 4, SPARSE = 1 << 30, PAGE = 4096 };
static const long lengths[BLOCKS] = {8, 5000, 40 << 20, SPARSE};
static char *blocks[BLOCKS];

/* Returns how many ends of blocks were not `old`. */
static int exchange(char old, char new)
{
    int wrong = 0;
    for (int i = BLOCKS - 1; i >= 0; i--) {
        wrong += (blocks[i][0] != old) + (blocks[i][lengths[i] - 1] != old);
        blocks[i][0] = blocks[i][lengths[i] - 1] = new;
    }
    return wrong;
}

static int status_of(pid_t child)
{
    int status = -1;
    waitpid(child, &status, 0);
    return status;
}

static int in_child(void)
{
    int wrong = exchange('a', 'c') + (memory_figure("Rss") > SPARSE / 2);
    pid_t grandchild = fork();
    if (grandchild == 0)
        _exit(exchange('c', 'g'));
    wrong += status_of(grandchild) != 0;
    for (int i = 0; i < BLOCKS; i++)
        memset(alloc_mem(lengths[i % 3]), 'x', lengths[i % 3]);
    wrong += exchange('c', 'c');
    for (int i = 0; i < BLOCKS; i++)
        MPI_Free_mem(blocks[i]);
    return wrong;
}

int main(void)
{
    start();
    for (int i = 0; i < BLOCKS; i++)
        blocks[i] = alloc_mem(lengths[i]);
    memset(blocks[2], 1, lengths[2]);
    mprotect(blocks[2] + PAGE, PAGE, PROT_NONE);
    madvise(blocks[2] + 3 * PAGE, PAGE, MADV_DONTFORK);
    exchange(0, 'a');
    pid_t child = fork();
    if (child == 0)
        _exit(in_child());
    same("ends that differ after the fork", 0, exchange('a', 'p'), 0);
    same("the child's status", 0, status_of(child), 0);
    same("ends that the child has changed", 0, exchange('p', 'p'), 0);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, files.rlim_max});
    if ((child = fork()) == 0)
        _exit(exchange('p', 'c'));
    exchange('p', 'q');
    setrlimit(RLIMIT_NOFILE, &files);
    same("the status of a child without descriptors", 0, status_of(child), 0);
    mprotect(blocks[2] + PAGE, PAGE, PROT_READ | PROT_WRITE);
    for (int i = 0; i < BLOCKS; i++)
        MPI_Free_mem(blocks[i]);
    return finish();
}
