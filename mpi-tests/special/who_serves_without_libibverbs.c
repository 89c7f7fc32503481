// who_serves.c, on a host that seems to have no libibverbs.
#define _GNU_SOURCE
#include "who_serves.c"
#include <dlfcn.h>

void *dlopen(const char *file, int flags)
{
    int is_hidden = file && strstr(file, "libibverbs");
    return ((typeof(&dlopen))dlsym(RTLD_NEXT, "dlopen"))(is_hidden ? "absent/libibverbs.so.1" : file, flags);
}
