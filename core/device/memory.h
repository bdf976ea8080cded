/* Tensor memory: allocating it on a device, and telling a garbage collector, which cannot see it,
 * when to run. */
#ifndef RK_DEVICE_MEMORY_H
#define RK_DEVICE_MEMORY_H

#include "device/device.h"

/* Zero bytes need no memory: `*data` becomes NULL. */
rk_status rk_device_allocate(rk_device *device, void **data, size_t bytes);
void rk_device_release(rk_device *device, void *data, size_t bytes);

/* Copies bytes within a device or between two. */
rk_status rk_device_transfer(rk_device *to_device, void *to, rk_device *from_device,
                             const void *from, size_t bytes);

/* Gives every device's cached memory back to the system. */
void rk_memory_trim(void);

/* Counts memory that another thread took and has handed over as taken by this one. */
void rk_memory_adopt(const rk_device *device, int64_t bytes);

/* Whether this thread has taken enough memory, on any device, for a collection to pay off. */
bool rk_memory_collection_due(void);

/* Reports a collection by this thread, after which the collector's own heap has `heap_bytes`. */
void rk_memory_collected(int64_t heap_bytes);

#endif
