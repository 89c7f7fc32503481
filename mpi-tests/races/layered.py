"""Two races through one put of mpi4py's."""

from array import array

from mpi4py import MPI

window = MPI.Win.Allocate(8, 4, comm=MPI.COMM_WORLD)
value = array("i", [1])


def write(index):
    window.Put(value, 1, index)


window.Fence()
write(0)  # ! first
write(1)  # ! second
window.Fence()
window.Free()
if MPI.COMM_WORLD.rank == 0:
    print("done")
