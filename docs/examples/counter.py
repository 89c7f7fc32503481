"""Every rank draws a ticket from a counter on rank 0, without rank 0's help."""

import sys
from array import array

from mpi4py import MPI

counter, one, ticket = array("i", [0]), array("i", [1]), array("i", [0])
window = MPI.Win.Create(counter, comm=MPI.COMM_WORLD)

window.Lock(0, MPI.LOCK_SHARED)
window.Fetch_and_op(one, ticket, 0, op=MPI.SUM)
window.Unlock(0)

transports = window.Get_info().get("ferry_transports", "not in use")
sys.stdout.write(f"rank {MPI.COMM_WORLD.rank} drew ticket {ticket[0]} (ferry: {transports})\n")
window.Free()
