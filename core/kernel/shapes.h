/* A device whose tensors have sizes and no values, for learning what a computation would make.
 * Its memory costs nothing, its kernels only count their work, and reading from it fails. */
#ifndef RK_KERNEL_SHAPES_H
#define RK_KERNEL_SHAPES_H

#include "device/device.h"

rk_status rk_shapes_open(rk_device **device);

/* The work that this thread has given the device so far: two operations for each multiply-add of a
 * product or a convolution, none for moving elements, and otherwise one for each element. */
double rk_shapes_operations(void);

#endif
