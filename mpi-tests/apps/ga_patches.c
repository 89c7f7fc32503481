// Global Arrays: strided puts, gets and accumulates that cross every owner, a shared task counter,
// scatter and gather. Self-checking; prints "patches ok".
#include <ga.h>
#include <macdecls.h>
#include <mpi.h>
#include <stdio.h>

enum { N = 96, TILE = 20, TILES = (N + TILE - 1) / TILE, ROUNDS = 3 };

static double local[N][N];
static int stride[] = {N};

static double seed(int row, int column) { return row * N + column; }

static int smaller(int a, int b) { return a < b ? a : b; }

// Whoever draws a tile's number from the counter adds to that tile.
static void accumulate_tiles(int matrix)
{
    int one[] = {1}, first[] = {0};
    int counter = NGA_Create(C_LONG, 1, one, "counter", NULL);
    double scale = 2;
    GA_Zero(counter);
    for (long task; (task = NGA_Read_inc(counter, first, 1)) < ROUNDS * TILES * TILES;) {
        int low[] = {task / TILES % TILES * TILE, task % TILES * TILE};
        int high[] = {smaller(low[0] + TILE, N) - 1, smaller(low[1] + TILE, N) - 1};
        NGA_Acc(matrix, low, high, &local[low[0]][low[1]], stride, &scale);
    }
    GA_Sync();
    GA_Destroy(counter);
}

static void expect_multiple_of_seed(int matrix, int factor)
{
    static double got[N][N];
    int low[] = {1, 2}, high[] = {N - 2, N - 3};
    NGA_Get(matrix, low, high, &got[low[0]][low[1]], stride);
    for (int row = low[0]; row <= high[0]; row++)
        for (int column = low[1]; column <= high[1]; column++)
            if (got[row][column] != factor * seed(row, column))
                GA_Error("wrong element at", row * N + column);
    GA_Sync();
}

// Each rank writes a wrapped diagonal, and reads its neighbour's.
static void scatter_and_gather(int matrix, int rank, int ranks)
{
    int places[N][2], *subscripts[N], neighbour = (rank + 1) % ranks;
    double values[N];
    for (int i = 0; i < N; i++) {
        places[i][0] = i, places[i][1] = (i + rank) % N;
        subscripts[i] = places[i];
        values[i] = -seed(rank, i);
    }
    NGA_Scatter(matrix, values, subscripts, N);
    GA_Sync();
    for (int i = 0; i < N; i++)
        places[i][1] = (i + neighbour) % N;
    NGA_Gather(matrix, values, subscripts, N);
    for (int i = 0; i < N; i++)
        if (values[i] != -seed(neighbour, i))
            GA_Error("wrong gathered element", i);
    GA_Sync();
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    GA_Initialize();
    if (!MA_init(C_DBL, 1 << 16, 1 << 16))
        GA_Error("MA_init failed", 0);
    int rank = GA_Nodeid(), ranks = GA_Nnodes(), shape[] = {N, N};
    int matrix = NGA_Create(C_DBL, 2, shape, "matrix", NULL);
    for (int row = 0; row < N; row++)
        for (int column = 0; column < N; column++)
            local[row][column] = seed(row, column);

    int low[] = {0, rank * N / ranks}, high[] = {N - 1, (rank + 1) * N / ranks - 1};
    NGA_Put(matrix, low, high, &local[0][low[1]], stride);
    GA_Sync();
    expect_multiple_of_seed(matrix, 1);
    accumulate_tiles(matrix);
    expect_multiple_of_seed(matrix, 1 + 2 * ROUNDS);
    scatter_and_gather(matrix, rank, ranks);

    if (rank == 0)
        puts("patches ok");
    GA_Destroy(matrix);
    GA_Terminate();
    return MPI_Finalize();
}
