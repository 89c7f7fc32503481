// Two races through the one put of a library of templates.
#include <cstdio>
#include <mpi.h>

template <typename T> struct Pointer {
    MPI_Win win;
    int index;
    void store(const T &value) const { MPI_Put(&value, sizeof value, MPI_BYTE, 1, index, sizeof value, MPI_BYTE, win); }
};

template <int DEPTH, typename T> void write(Pointer<T> to, const T &value)
{
    if constexpr (DEPTH == 0)
        to.store(value);
    else
        write<DEPTH - 1>(to, value);
}

int main()
{
    MPI_Win win;
    int rank, *base;
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    MPI_Win_fence(0, win);
    write<4>(Pointer<int>{win, 0}, rank); // ! first
    write<4>(Pointer<int>{win, 1}, rank); // ! second
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    MPI_Finalize();
    if (rank == 0)
        std::puts("done");
}
