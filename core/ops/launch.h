/* The one way to run a kernel. */
#ifndef RK_OPS_LAUNCH_H
#define RK_OPS_LAUNCH_H

#include "kernel/kernels.h"

/* Runs a kernel on the device of its operands. With an empty operand there is nothing to do. */
rk_status rk_launch(rk_kernel kernel, const rk_task *task);

#endif
