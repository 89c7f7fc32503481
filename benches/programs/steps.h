// The operations that Criterion times, from rank 0 to rank 1. Every call is collective.
#ifndef STEPS_H
#define STEPS_H
#include "bench.h"

void begin_steps(const char *name, enum flavour flavour, long bytes);
/* Returns this rank's seconds. */
double take_steps(long count);
/* Ends the job if the steps left wrong data. */
void end_steps(void);
#endif
