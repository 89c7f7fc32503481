// MPI_Alloc_mem serves a program without windows as malloc would: many short blocks in little room,
// from several threads, at any alignment. It starts no thread for them, gives long blocks back, and
// refuses what the host cannot have. With the parameter off, ferry has no part in it.
// ranks: 2
// also: osc_ferry_alloc_mem=0
// needs: shm
#include "check.h"
#include <pthread.h>

enum { THREADS = 2, BLOCKS = 250000, LONG = 100 << 20 };
static long *blocks[THREADS][BLOCKS];

static void *fill(void *list)
{
    for (long **block = list, i = 0; i < BLOCKS; i++) {
        block[i] = alloc_mem(8 * (1 + i % 4));
        block[i][0] = block[i][i % 4] = (long)&block[i];
    }
    return NULL;
}

static void *empty(void *list)
{
    for (long **block = list, i = 0; i < BLOCKS; MPI_Free_mem(block[i++]))
        CHECK(block[i][0] == (long)&block[i] && block[i][i % 4] == block[i][0], "block %ld was overwritten", i);
    return NULL;
}

static void on_threads(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, blocks[i]);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void alignments(void)
{
    for (long alignment = 1; alignment <= 16 << 20; alignment *= 4) {
        char text[32], *base;
        MPI_Info info;
        sprintf(text, "%ld", alignment);
        MPI_Info_create(&info), MPI_Info_set(info, "mpi_minimum_memory_alignment", text);
        for (long bytes = 1; bytes < 1 << 20; bytes *= 7) {
            MPI_Alloc_mem(bytes, info, &base);
            /* 4.1 does not know the key. */
            same("misalignment", alignment, (long)base % (OMPI_MAJOR_VERSION > 4 && alignment > 16 ? alignment : 16), 0);
            MPI_Free_mem(memset(base, 1, bytes));
        }
        MPI_Info_free(&info);
    }
}

int main(void)
{
    void *base;
    start_threaded();
    same("segments before the first call", 0, ferry_segments(), 0);
    on_threads(fill);
    same("has segments", 0, ferry_segments() > 0, !uses_alloc_mem());
    CHECK(ferry_mapped_bytes() < 48L * THREADS * BLOCKS, "the blocks take %ld bytes", ferry_mapped_bytes());
    same("threads", 0, ferry_threads(), 0);
    on_threads(empty);
    alignments();

    long before = memory_figure("Rss");
    base = alloc_mem(LONG);
    CHECK(memory_figure("Rss") < before + LONG / 10, "an untouched block has pages");
    MPI_Free_mem(memset(base, 1, LONG));
    CHECK(memory_figure("Rss") < before + LONG / 10, "a freed block keeps its pages");

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    expect_class("64 TiB", MPI_Alloc_mem(1L << 46, MPI_INFO_NULL, &base), malloc(1L << 46) ? MPI_SUCCESS : MPI_ERR_NO_MEM);
    return finish();
}
