! With an argument, the second image reads its array while the first may be writing it.
program coarrays
  implicit none
  real(8) :: values(16)[*], total
  integer :: whole[*]
  values = 0
  whole = 7
  sync all
  if (this_image() == 1) values(:)[2] = 1 ! the put
  if (command_argument_count() == 0) sync all
  total = sum(values) ! the load
  sync all
  if (this_image() == 1) values(1)[1] = whole[2]
  if (this_image() == 1) print '(a, i0)', 'converted ', nint(values(1))
  if (this_image() == 2) print '(a, i0)', 'total ', nint(total)
end program
