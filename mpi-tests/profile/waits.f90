! As waits.c.
program waits
  implicit none
  ! With "use mpi", gfortran 12 gives some calls the wrong line.
  include 'mpif.h'
  integer, parameter :: cause = 3
  integer(kind=MPI_ADDRESS_KIND), parameter :: bytes = 32, zero = 0
  integer(8) :: memory(4), value
  integer :: rank, comm, win, world, first, others, trip, e
  character(16) :: kind

  call get_command_argument(1, kind)
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, mod(rank + 2, 4), comm, e)
  call MPI_Comm_group(MPI_COMM_WORLD, world, e)
  call MPI_Group_incl(world, 1, [0], first, e)
  call MPI_Group_excl(world, 1, [0], others, e)
  call be_late(kind == 'create')
  call MPI_Win_create(memory, bytes, 8, MPI_INFO_NULL, comm, win, e) ! create
  call MPI_Win_set_name(win, 'grid', e)
  select case (kind)
  case ('fence')
    call be_late(.true.)
    call MPI_Win_fence(0, win, e) ! fence
  case ('lock')
    if (rank == cause) call MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win, e) ! holder
    call be_late(.true.)
    if (rank /= cause) call MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win, e) ! lock
    call MPI_Win_unlock(0, win, e)
  case ('start')
    call be_late(.true.)
    if (rank /= 0) call MPI_Win_post(first, 0, win, e)
    if (rank == 0) call MPI_Win_start(others, 0, win, e) ! start
    if (rank == 0) call MPI_Win_complete(win, e)
    call be_late(.false.)
    if (rank /= 0) call MPI_Win_wait(win, e)
  case ('wait')
    if (rank == 0) call MPI_Win_post(others, 0, win, e)
    if (rank /= 0) call MPI_Win_start(first, 0, win, e)
    call be_late(.true.)
    if (rank /= 0) call MPI_Win_complete(win, e)
    if (rank == 0) call MPI_Win_wait(win, e) ! wait
  case ('flush')
    call MPI_Win_lock_all(0, win, e)
    value = 0
    do trip = 1, merge(20000, 0, rank == 0)
      call MPI_Put(value, 1, MPI_INTEGER8, 1, zero, 1, MPI_INTEGER8, win, e)
      call MPI_Win_flush(1, win, e) ! flush
    end do
    call MPI_Win_unlock_all(win, e)
  end select
  call be_late(kind == 'free')
  call MPI_Win_free(win, e) ! free
  call MPI_Finalize(e)
contains
  subroutine be_late(is_planted)
    logical, intent(in) :: is_planted
    call MPI_Barrier(MPI_COMM_WORLD, e)
    if (is_planted .and. rank == cause) call sleep(1)
  end subroutine
end program
