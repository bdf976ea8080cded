/* The meta device, for shape inference: its tensors have shapes and no values. Allocation costs
 * nothing, kernels only count their operations, and reading an element fails. */
#ifndef RK_KERNEL_META_H
#define RK_KERNEL_META_H

#include "device/device.h"

rk_status rk_meta_open(rk_device **device);

/* The operations that this thread has run on the device so far: two for each multiply-add of a
 * matmul or a convolution, none for moving elements, and otherwise one for each element. */
double rk_meta_operations(void);

#endif
