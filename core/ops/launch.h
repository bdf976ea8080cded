/* Running work: one kernel on its device, or many small operations on the CPU's threads. */
#ifndef RK_OPS_LAUNCH_H
#define RK_OPS_LAUNCH_H

#include "kernel/kernels.h"
#include "tensor/tensor.h"

/* Runs a kernel on the device of its operands. With an empty operand there is nothing to do. */
rk_status rk_launch(rk_kernel kernel, const rk_task *task);

typedef rk_status rk_part_fn(const void *context, int64_t begin, int64_t end);

/* Runs a long sequence of small operations with one fork and join, so that each thread keeps its
 * data in its own cache. It calls `body` on ranges that cover [0, count), which must write to
 * separate elements. On the host they run in parallel, each on one thread, if every thread gets
 * `least` items and the work is worth it; `cost` is that of one item, in element operations.
 * Otherwise there is one range. If any range fails, so does this. */
rk_status rk_split(const rk_device *device, int64_t count, int64_t least, int64_t cost,
                   rk_part_fn *body, const void *context);

#endif
