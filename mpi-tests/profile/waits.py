"""As waits.c."""

import sys
import time

from mpi4py import MPI

CAUSE = 3
kind, world = sys.argv[1], MPI.COMM_WORLD
rank = world.rank


def be_late(is_planted):
    world.Barrier()
    time.sleep(is_planted and rank == CAUSE)


comm = world.Split(0, (rank + 2) % 4)
first, others = world.group.Incl([0]), world.group.Excl([0])
be_late(kind == "create")
win = MPI.Win.Create(bytearray(32), 8, comm=comm)  # ! create
win.Set_name("grid")
if kind == "fence":
    be_late(True)
    win.Fence()  # ! fence
elif kind == "lock":
    if rank == CAUSE:
        win.Lock(0)  # ! holder
    be_late(True)
    if rank != CAUSE:
        win.Lock(0)  # ! lock
    win.Unlock(0)
elif kind == "start":
    be_late(True)
    if rank == 0:
        win.Start(others)  # ! start
        win.Complete()
    else:
        win.Post(first)
    be_late(False)
    if rank != 0:
        win.Wait()
elif kind == "wait":
    win.Post(others) if rank == 0 else win.Start(first)
    be_late(True)
    win.Wait() if rank == 0 else win.Complete()  # ! wait
elif kind == "flush":
    win.Lock_all()
    for _ in range(20000 if rank == 0 else 0):
        win.Put(b"12345678", 1)
        win.Flush(1)  # ! flush
    win.Unlock_all()
be_late(kind == "free")
win.Free()  # ! free
