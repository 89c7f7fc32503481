// Allocates and copies through a GPU's library, real or fake, which is loaded privately as Python would.
#include "check.h"
#include <dlfcn.h>

enum memory { HOST, DEVICE, POOL, MANAGED, PINNED };

static void *driver;
static int is_hip;

/* Every argument is an integer or a pointer, and a function ignores those that it does not have. */
static inline void gpu_call(const char *cuda, const char *hip, uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d)
{
    const char *name = is_hip ? hip : cuda;
    int (*call)(uintptr_t, uintptr_t, uintptr_t, uintptr_t) = name ? dlsym(driver, name) : NULL;
    if (name && (!call || call(a, b, c, d) != 0))
        fail("%s has failed", name), abort();
}

static inline void gpu_load(const char *library)
{
    is_hip = strstr(library, "libamdhip64") != NULL;
    if (!(driver = dlopen(library, RTLD_NOW | RTLD_LOCAL)))
        fail("%s", dlerror()), abort();
}

static inline void gpu_start(void)
{
    int count = 0, device = 0;
    void *context = NULL;
    gpu_call("cuInit", "hipInit", 0, 0, 0, 0);
    gpu_call("cuDeviceGetCount", NULL, (uintptr_t)&count, 0, 0, 0);
    gpu_call("cuDeviceGet", NULL, (uintptr_t)&device, count - 1, 0, 0);
    gpu_call("cuDevicePrimaryCtxRetain", NULL, (uintptr_t)&context, device, 0, 0);
    gpu_call("cuCtxSetCurrent", NULL, (uintptr_t)context, 0, 0, 0);
}

static inline void gpu_wait(void) { gpu_call("cuCtxSynchronize", "hipDeviceSynchronize", 0, 0, 0, 0); }

static inline void gpu_copy(void *to, const void *from, size_t bytes)
{
    enum { ANY_DIRECTION = 4 };
    gpu_call("cuMemcpy", "hipMemcpy", (uintptr_t)to, (uintptr_t)from, bytes, ANY_DIRECTION);
    gpu_wait();
}

/* It is never freed. */
static inline void *gpu_allocate(enum memory memory, size_t bytes)
{
    static const char *const calls[][2] = {[DEVICE] = {"cuMemAlloc_v2", "hipMalloc"},
                                           [POOL] = {"cuMemAllocAsync", "hipMallocAsync"},
                                           [MANAGED] = {"cuMemAllocManaged", "hipMallocManaged"},
                                           [PINNED] = {"cuMemHostAlloc", "hipHostMalloc"}};
    void *address = memory == HOST ? malloc(bytes) : NULL;
    /* The third is the stream, or flags: managed memory needs "attach globally". */
    gpu_call(calls[memory][0], calls[memory][1], (uintptr_t)&address, bytes, memory == MANAGED, 0);
    gpu_wait();
    return address;
}

static inline long *gpu_long(long value)
{
    long *address = gpu_allocate(DEVICE, sizeof value);
    gpu_copy(address, &value, sizeof value);
    return address;
}

static inline long gpu_read(const long *address)
{
    long value;
    gpu_copy(&value, address, sizeof value);
    return value;
}
