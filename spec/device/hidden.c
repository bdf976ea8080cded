/* A mock of the CUDA plug-in: two devices whose memory the host cannot address.
 *
 * An address carries its device's number in bits that no real address has, so using it faults.
 * Kernels are the CPU's, run on operands with those bits taken off. New memory holds NaNs. The
 * devices ask for channels-last images in Float and Double, so that such plans are tested in
 * Double. */
#include "base/heap.h"
#include "device/device.h"
#include "kernel/kernels.h"
#include "ops/launch.h"
#include "ops/random.h"
#include "plugin.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { GPUS = 2, TAG_SHIFT = 48, OPERANDS = RK_MAX_RESULTS + RK_MAX_INPUTS };

static const size_t capacity = (size_t)4 << 30;

static rk_device family, pinned, gpus[GPUS];
static rk_cuda_random randoms[GPUS];
static _Thread_local rk_cuda_place here;

/* Flips the bits that hide an address. With the wrong device's, it stays unusable. */
static void *flip(const rk_device *device, const void *address) {
    const uintptr_t tag = device->is_host ? 0 : (uintptr_t)(device - gpus + 1) << TAG_SHIFT;
    return (void *)((uintptr_t)address ^ tag); // NOLINT(performance-no-int-to-ptr)
}

static rk_status memory(int gpu, size_t *available, size_t *total) {
    *available = capacity - (size_t)__atomic_load_n(&gpus[gpu].live_bytes, __ATOMIC_RELAXED);
    *total = capacity;
    return RK_OK;
}

static rk_status allocate(rk_device *self, void **data, size_t bytes) {
    size_t available = 0, total = 0;
    RK_TRY(memory((int)(self - gpus), &available, &total));
    if (bytes > available)
        return rk_fail(RK_ERROR_MEMORY,
                       "out of memory on %s: cannot allocate %zu bytes, with %zu free of %zu",
                       self->name, bytes, available, total);
    RK_TRY(rk_heap_aligned(data, bytes));
    *data = flip(self, memset(*data, 0xff, bytes));
    return RK_OK;
}

static void release(rk_device *self, void *data, size_t bytes) {
    (void)bytes;
    free(flip(self, data));
}

static rk_status transfer(rk_device *to_device, void *to, rk_device *from_device, const void *from,
                          size_t bytes) {
    memmove(flip(to_device, to), flip(from_device, from), bytes);
    return RK_OK;
}

/* A task's operands as the host sees them. */
typedef struct revealed {
    int count;
    const rk_storage *original[OPERANDS];
    rk_storage storage[OPERANDS];
    rk_tensor tensor[OPERANDS];
} revealed;

/* Operands that share a storage go on sharing one. */
static rk_tensor *reveal(revealed *seen, const rk_tensor *tensor) {
    if (!tensor) return NULL;
    const int place = seen->count++;
    int first = 0;
    seen->original[place] = tensor->storage;
    while (seen->original[first] != tensor->storage) first++;
    rk_storage *storage = &seen->storage[first];
    *storage = *tensor->storage;
    storage->data = flip(storage->device, storage->data);
    storage->device = rk_cpu();
    seen->tensor[place] = *tensor;
    seen->tensor[place].storage = storage;
    return &seen->tensor[place];
}

static rk_status run(rk_kernel kernel, const rk_task *task) {
    revealed seen;
    seen.count = 0;
    rk_task plain = *task;
    for (int i = 0; i < RK_MAX_RESULTS; i++) plain.out[i] = reveal(&seen, task->out[i]);
    for (int i = 0; i < RK_MAX_INPUTS; i++) plain.in[i] = reveal(&seen, task->in[i]);
    return rk_launch(kernel, &plain);
}

#define RK_KERNEL(name, layout)                                                                    \
    static rk_status run_##name(const rk_task *task) {                                             \
        return run(rk_kernel_##name, task);                                                        \
    }
#include "device/kernels.def"
#undef RK_KERNEL

/* Like a GPU, it leaves the caller's generator alone. */
static rk_status draw(const rk_task *task) {
    rk_cuda_random *state = &randoms[rk_device_of(task->out[0]) - gpus];
    const uint64_t fills = __atomic_fetch_add(&state->fills, 1, __ATOMIC_RELAXED);
    rk_generator generator;
    rk_generator_seed(&generator, state->seed + (fills + 1) * 1000003);
    rk_random_args args = *(const rk_random_args *)task->args;
    args.generator = &generator;
    return run_random(&(rk_task){task->type, {task->out[0]}, .args = &args});
}

static rk_cuda_random get_random(int gpu) {
    return randoms[gpu];
}

static void set_random(int gpu, rk_cuda_random state) {
    randoms[gpu] = state;
}

static rk_cuda_place *place(void) {
    return &here;
}

static rk_device *current(rk_device *self) {
    (void)self;
    return &gpus[here.gpu];
}

/* All work is done by the time that it is asked for. */
static rk_status synchronize(rk_cuda_place where) {
    (void)where;
    return RK_OK;
}

static rk_status order(rk_cuda_place later, rk_cuda_place earlier) {
    (void)later;
    return synchronize(earlier);
}

/* Work is done as it is launched, so an event is the host's time. */
typedef struct timed_event {
    rk_cuda_event base;
    int gpu;
    struct timespec time;
} timed_event;

static void release_event(rk_cuda_event *event) {
    free(event);
}

static rk_status record_event(rk_cuda_event **event, rk_cuda_place where) {
    timed_event *made = NULL;
    RK_TRY(RK_NEW(&made, 1));
    *made = (timed_event){.base = {release_event}, .gpu = where.gpu};
    clock_gettime(CLOCK_MONOTONIC, &made->time);
    *event = &made->base;
    return RK_OK;
}

static rk_status elapsed(double *seconds, const rk_cuda_event *earlier,
                         const rk_cuda_event *later) {
    const timed_event *start = (const timed_event *)earlier, *stop = (const timed_event *)later;
    if (start->gpu != stop->gpu) return rk_fail(RK_ERROR_DEVICE, "the events are on two GPUs");
    *seconds = (double)(stop->time.tv_sec - start->time.tv_sec) +
               1e-9 * (double)(stop->time.tv_nsec - start->time.tv_nsec);
    return RK_OK;
}

static rk_status describe(int gpu, rk_cuda_description *description) {
    *description = (rk_cuda_description){.property = {{"major", 9}, {"minor", 0}}};
    snprintf(description->name, sizeof description->name, "Test device %d", gpu + 1);
    return RK_OK;
}

static rk_cuda plugin = {
    .version = RK_CUDA_VERSION,
    .count = GPUS,
    .driver_version = 13000,
    .runtime_version = 13000,
    .cudnn_version = 90000,
    .family = &family,
    .gpu = {&gpus[0], &gpus[1]},
    .pinned = &pinned,
    .place = place,
    .synchronize = synchronize,
    .order = order,
    .record_event = record_event,
    .elapsed = elapsed,
    .transfer_later = transfer,
    .memory = memory,
    .describe = describe,
    .get_random = get_random,
    .set_random = set_random,
};

static void start(void) {
    static const char *const names[GPUS] = {"cuda:1", "cuda:2"};
    family = (rk_device){RK_DEVICE_VERSION, "cuda", .family = &family, .current = current};
    pinned = *rk_cpu();
    pinned.live_bytes = 0;
    rk_device_register(&pinned);
    rk_device_register(&family);
    for (int i = 0; i < GPUS; i++) {
        gpus[i] =
            (rk_device){RK_DEVICE_VERSION, names[i], false, &family, allocate, release, transfer};
#define RK_KERNEL(name, layout) gpus[i].kernel[rk_kernel_##name] = run_##name;
#include "device/kernels.def"
#undef RK_KERNEL
        gpus[i].kernel[rk_kernel_random] = draw;
        /* The CPU has neither. */
        gpus[i].kernel[rk_kernel_lstm_reserve] = gpus[i].kernel[rk_kernel_map_chain] = NULL;
        gpus[i].capabilities.channels_last = 1U << RK_FLOAT | 1U << RK_DOUBLE;
        rk_device_register(&gpus[i]);
    }
}

rk_status rk_cuda_open(rk_cuda **cuda) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    *cuda = &plugin;
    return RK_OK;
}
