! Two races through one put of Fortran's bindings.
program layered
  use mpi
  implicit none
  integer :: words(2), win, rank, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Win_create(words, 8_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win, error)
  call MPI_Win_fence(0, win, error)
  call put(0_MPI_ADDRESS_KIND) ! first
  call put(1_MPI_ADDRESS_KIND) ! second
  call MPI_Win_fence(0, win, error)
  call MPI_Win_free(win, error)
  call MPI_Finalize(error)
  if (rank == 0) print *, 'done'
contains
  subroutine put(place)
    integer(MPI_ADDRESS_KIND), intent(in) :: place
    call MPI_Put(rank, 1, MPI_INTEGER, 1, place, 1, MPI_INTEGER, win, error)
  end subroutine
end program
