! Every image draws a ticket from a counter on image 1, without image 1's help.
! OpenCoarrays keeps each coarray in an MPI window.
program draw_tickets
  use iso_fortran_env, only: lock_type
  implicit none
  type(lock_type) :: turn[*]
  integer :: counter[*], ticket

  counter = 0
  sync all

  lock (turn[1])
  ticket = counter[1]
  counter[1] = ticket + 1
  unlock (turn[1])

  print '(a,i0,a,i0)', 'image ', this_image(), ' drew ticket ', ticket
  sync all
end program
