/* A device is a memory and a table of kernels. Nothing above this table reads tensor memory. */
#ifndef RK_DEVICE_DEVICE_H
#define RK_DEVICE_DEVICE_H

#include "base/basics.h"
#include "base/error.h"

#include <rekindle/tensor.h>

#include <stddef.h>

/* Changes with the layout of rk_device or the contract of a kernel. */
enum { RK_DEVICE_VERSION = 2 };

enum { RK_MAX_DEVICES = 64 };

typedef enum rk_kernel {
#define RK_KERNEL(name, layout) rk_kernel_##name,
#include "device/kernels.def"
#undef RK_KERNEL
    RK_KERNEL_COUNT
} rk_kernel;

/* The operands of one run of a kernel; see kernel/kernels.h. */
typedef struct rk_task rk_task;

typedef rk_status rk_kernel_fn(const rk_task *task);

/* What a device's kernels do beyond kernels.h. kernel/fused.h gives the contracts. */
typedef struct rk_talents {
    unsigned channels_last; /* a bit for each compute type in which it prefers such images */
    bool bfloat16;
    bool activations; /* within a product or a convolution */
} rk_talents;

struct rk_device {
    int version;
    const char *name; /* as messages show it: "cpu", "cuda:1" */
    bool is_host;     /* whether the host can address its memory */

    /* Devices of one kind share one set of tensor classes. The family of the host is rk_cpu().
     * That of the GPUs has no memory, and stands for whichever of them is current. */
    rk_device *family;

    rk_status (*allocate)(rk_device *self, void **data, size_t bytes);
    void (*release)(rk_device *self, void *data, size_t bytes);

    /* Copies bytes. One side is this device; the other is the host or a member of its family.
     * Host memory may be read and reused once this returns. */
    rk_status (*transfer)(rk_device *to_device, void *to, rk_device *from_device, const void *from,
                          size_t bytes);

    /* Optional: the member of the family on which this thread's new storages go. */
    rk_device *(*current)(rk_device *self);

    /* Optional: gives cached memory back to the system. */
    void (*trim)(rk_device *self);

    /* A kernel left NULL runs on the CPU, on copies of its operands. */
    rk_kernel_fn *kernel[RK_KERNEL_COUNT];
    rk_talents talents;

    /* Kept by the core. */
    int number;
    int64_t live_bytes;
};

/* Call once, before any tensor is made on the device, which must then outlive them all. */
rk_status rk_device_register(rk_device *device);

static inline rk_device *rk_device_current(rk_device *device) {
    return device->current ? device->current(device) : device;
}

#endif
