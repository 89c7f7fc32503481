// Stands in for CUDA's driver library, or with -DROCM=5 or 6 for HIP's. Device addresses fault when
// touched. It is as strict as the manuals allow: a copy needs its memory's context or device, stays in
// one allocation, and happens only when its stream is waited for.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "fake driver: not %s\n", #condition), abort()))
#define PER_THREAD ((void *)2)
#define CREATED ((void *)3)

enum kind { DEVICE, POOL, MANAGED, PINNED };
enum { ORDINAL = 1, INVALID_VALUE = 1, NOT_INITIALIZED = 3, LAUNCH_FAILED = 719 };

/* For tests: makes every wait for a stream fail. */
_Atomic int fake_is_broken;

static struct allocation {
    char *start, *bytes;
    size_t size;
    enum kind kind;
} allocations[256];
static _Atomic int allocation_count, is_started;

static _Thread_local struct copy {
    char *to, *from;
    size_t to_pitch, from_pitch, width, height;
} *pending;
static _Thread_local size_t pending_count;
static int is_on_right_device(void);

/* A capture of a thread's own stream, in the global mode. Copies on that stream would join its graph. */
enum { RELAXED = 2, INVALIDATED = 901 };
static _Atomic int captures, is_invalidated;
static _Thread_local int is_capturing, capture_mode, created_streams;

static int is_usable(void *stream) { return stream == (is_capturing ? CREATED : PER_THREAD) && created_streams == is_capturing; }
static int begin_capture(void *stream) { is_capturing = 1, captures += 1; return stream != PER_THREAD; }
static int end_capture(void) { is_capturing = 0, captures -= 1; return is_invalidated || capture_mode || created_streams ? INVALIDATED : 0; }
static int ask_capturing(void *stream, int *status) { return *status = stream == PER_THREAD && is_capturing, 0; }
static int create_stream(void **stream, unsigned flags) { return created_streams++, *stream = CREATED, flags; }
static int destroy_stream(void *stream) { return REQUIRE(stream == CREATED && !pending_count), created_streams--, 0; }

static int exchange_mode(int *mode)
{
    int former = capture_mode;
    return capture_mode = *mode, *mode = former, 0;
}

static struct allocation *find(const void *address)
{
    for (struct allocation *it = allocations; it < allocations + allocation_count; it++)
        if ((size_t)((char *)address - it->start) < it->size)
            return it;
    return NULL;
}

static int allocate(void **address, size_t size, enum kind kind)
{
    REQUIRE(allocation_count < 256);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *address = kind >= MANAGED ? bytes : mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    allocations[allocation_count] = (struct allocation){*address, bytes, size, kind};
    allocation_count++;
    return 0;
}

static char *backing(const void *address, size_t bytes)
{
    struct allocation *it = find(address);
    REQUIRE(!it || (char *)address + bytes <= it->start + it->size);
    return it ? it->bytes + ((char *)address - it->start) : (char *)address;
}

static int copy_now(void *to, const void *from, size_t bytes)
{
    memcpy(backing(to, bytes), backing(from, bytes), bytes);
    return 0;
}

static int enqueue(struct copy copy, void *stream)
{
    REQUIRE(is_usable(stream) && is_on_right_device() && (find(copy.to) || find(copy.from)));
    REQUIRE(copy.width <= copy.to_pitch && copy.width <= copy.from_pitch);
    REQUIRE(copy.to_pitch <= INT32_MAX && copy.from_pitch <= INT32_MAX);
    copy.to = backing(copy.to, copy.to_pitch * copy.height);
    copy.from = backing(copy.from, copy.from_pitch * copy.height);
    pending = realloc(pending, (pending_count + 1) * sizeof copy);
    pending[pending_count++] = copy;
    return 0;
}

static int synchronize(void *stream)
{
    int is_broken = fake_is_broken;
    is_invalidated |= captures && capture_mode != RELAXED;
    REQUIRE(is_usable(stream) && is_on_right_device());
    for (struct copy *it = pending; it < pending + pending_count && !is_broken; it++)
        for (size_t row = 0; row < it->height; row++)
            memcpy(it->to + row * it->to_pitch, it->from + row * it->from_pitch, it->width);
    pending_count = 0;
    return is_broken ? LAUNCH_FAILED : 0;
}

#ifndef ROCM

static char primary_context;
static _Thread_local void *contexts[4];
static _Thread_local int depth;
static _Atomic int retained;

static int is_on_right_device(void) { return contexts[depth] == &primary_context; }
/* For tests: whether this thread and the context's count are as the program left them. */
int fake_is_undisturbed(void) { return depth == 0 && retained == 1; }

int cuInit(unsigned flags) { is_started = 1; return flags; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal + 10, 0; }
int cuDeviceGetCount(int *count) { return *count = ORDINAL + 1, 0; }
int cuDevicePrimaryCtxRetain(void **context, int device)
{
    REQUIRE(device == ORDINAL + 10);
    retained++;
    return *context = &primary_context, 0;
}
int cuDevicePrimaryCtxRelease_v2(int device) { return REQUIRE(device == ORDINAL + 10 && --retained > 0), 0; }
int cuCtxSetCurrent(void *context) { return contexts[depth] = context, 0; }
int cuCtxPushCurrent_v2(void *context) { return REQUIRE(context && depth < 3), contexts[++depth] = context, 0; }
int cuCtxPopCurrent_v2(void **context) { return REQUIRE(depth > 0), *context = contexts[depth--], 0; }
int cuCtxSynchronize(void) { return 0; }
int cuStreamBeginCapture_v2(void *stream) { return begin_capture(stream); }
int cuStreamEndCapture(void) { return end_capture(); }
int cuStreamIsCapturing(void *stream, int *status) { return ask_capturing(stream, status); }
int cuThreadExchangeStreamCaptureMode(int *mode) { return exchange_mode(mode); }
int cuStreamCreate(void **stream, unsigned flags) { return create_stream(stream, flags); }
int cuStreamDestroy_v2(void *stream) { return destroy_stream(stream); }
int cuStreamSynchronize(void *stream) { return synchronize(stream); }
int cuMemAlloc_v2(void **address, size_t size) { return allocate(address, size, DEVICE); }
int cuMemAllocAsync(void **address, size_t size) { return allocate(address, size, POOL); }
int cuMemAllocManaged(void **address, size_t size) { return allocate(address, size, MANAGED); }
int cuMemHostAlloc(void **address, size_t size) { return allocate(address, size, PINNED); }
int cuMemcpy(void *to, const void *from, size_t bytes) { return copy_now(to, from, bytes); }

int cuMemcpyHtoDAsync_v2(char *to, char *from, size_t bytes, void *stream)
{
    return REQUIRE(find(to)), enqueue((struct copy){to, from, bytes, bytes, bytes, 1}, stream);
}

int cuMemcpyDtoHAsync_v2(char *to, char *from, size_t bytes, void *stream)
{
    return REQUIRE(find(from)), enqueue((struct copy){to, from, bytes, bytes, bytes, 1}, stream);
}

struct copy_2d {
    struct side {
        size_t x, y;
        unsigned memory_type;
        char *host, *device, *array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

static char *start_of(struct side side)
{
    REQUIRE(side.memory_type == 1 || (side.memory_type == 2 && find(side.device)));
    return (side.memory_type == 1 ? side.host : side.device) + side.y * side.pitch + side.x;
}

int cuMemcpy2DAsync_v2(const struct copy_2d *it, void *stream)
{
    struct copy copy = {start_of(it->to), start_of(it->from), it->to.pitch, it->from.pitch, it->width, it->height};
    return enqueue(copy, stream);
}

int cuPointerGetAttributes(unsigned count, int *names, void **values, void *address)
{
    struct allocation *it = find(address);
    for (unsigned i = 0; i < count && is_started; i++) {
        switch (names[i]) {
        case 1: *(void **)values[i] = it && it->kind != POOL ? &primary_context : NULL; break;
        case 2: *(unsigned *)values[i] = !it ? 0 : it->kind == PINNED ? 1 : 2; break;
        case 8: *(unsigned *)values[i] = it && it->kind == MANAGED; break;
        case 9: *(int *)values[i] = it ? ORDINAL : -2; break;
        case 11: *(void **)values[i] = it ? it->start : NULL; break;
        case 12: *(size_t *)values[i] = it ? it->size : 0; break;
        default: return INVALID_VALUE;
        }
    }
    return is_started ? 0 : NOT_INITIALIZED;
}

#else

static _Thread_local int current_device;

static int is_on_right_device(void) { return current_device == ORDINAL; }
int fake_is_undisturbed(void) { return current_device == 0; }

int hsa_system_get_info(int name, uint16_t *value) { return REQUIRE(name == 0), *value = 1, is_started ? 0 : 0x100b; }
int hipInit(unsigned flags) { is_started = 1; return flags; }
int hipRuntimeGetVersion(int *version) { return *version = ROCM * 10000000 + 200000, 0; }
int hipGetDevice(int *device) { return *device = current_device, 0; }
int hipSetDevice(int device) { return current_device = device, 0; }
int hipDeviceSynchronize(void) { return 0; }
int hipStreamBeginCapture(void *stream) { return begin_capture(stream); }
int hipStreamEndCapture(void) { return end_capture(); }
int hipStreamIsCapturing(void *stream, int *status) { return ask_capturing(stream, status); }
int hipThreadExchangeStreamCaptureMode(int *mode) { return exchange_mode(mode); }
int hipStreamCreateWithFlags(void **stream, unsigned flags) { return create_stream(stream, flags); }
int hipStreamDestroy(void *stream) { return destroy_stream(stream); }
int hipStreamSynchronize(void *stream) { return synchronize(stream); }
int hipMalloc(void **address, size_t size) { return allocate(address, size, DEVICE); }
int hipMallocAsync(void **address, size_t size) { return allocate(address, size, POOL); }
int hipMallocManaged(void **address, size_t size) { return allocate(address, size, MANAGED); }
int hipHostMalloc(void **address, size_t size) { return allocate(address, size, PINNED); }
int hipMemcpy(void *to, const void *from, size_t bytes) { return copy_now(to, from, bytes); }

int hipMemcpy2DAsync(char *to, size_t to_pitch, char *from, size_t from_pitch, size_t width, size_t height, int kind,
                     void *stream)
{
    return REQUIRE(kind == 4), enqueue((struct copy){to, from, to_pitch, from_pitch, width, height}, stream);
}

int hipMemcpyAsync(char *to, char *from, size_t bytes, int kind, void *stream)
{
    return hipMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

int hipDrvPointerGetAttributes(unsigned count, int *names, void **values, void *address)
{
    struct allocation *it = find(address);
    /* The real one would start itself, and ROCm 5 would dereference a host address for its type. */
    REQUIRE(is_started);
    for (unsigned i = 0; i < count; i++) {
        switch (names[i]) {
        case 2: REQUIRE(it), *(unsigned *)values[i] = (ROCM >= 6) + (it->kind < MANAGED); break;
        case 8: *(_Bool *)values[i] = it && it->kind == MANAGED; break;
        case 9: *(int *)values[i] = it ? ORDINAL : -2; break;
        case 11: *(void **)values[i] = it ? it->start : NULL; break;
        /* The real one drops the upper bits of a size, which here shows from 4 MiB. */
        case 12: *(uint32_t *)values[i] = it ? it->size % (4 << 20) : 0; break;
        default: return INVALID_VALUE;
        }
    }
    return 0;
}

#endif
