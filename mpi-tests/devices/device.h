// What the parts of the imitated device share.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "profiles.h"
#undef ibv_reg_mr
#undef ibv_query_port

#define FROM(library, name) ((typeof(&name))dlsym(dlopen(library, RTLD_LAZY | RTLD_NOLOAD), #name))
#define REAL(name) FROM("libibverbs.so.1", name)
/* A real device would give an error, or lose data without one. */
#define DEMAND(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s: %s\n", device->name, #condition), abort()))
#define FAIL(error) (errno = (error), NULL)

extern const struct profile *device;
/* A count by its name. It starts as zero. */
_Atomic long *count(const char *name);
void watch_work_requests(struct ibv_context *context);
