/* The contracts of the kernels that do the work of several others, in the manner of kernels.h.
 * They are optional: a caller uses one only if rk_has_kernel says so. */
#ifndef RK_DEVICE_FUSED_KERNELS_H
#define RK_DEVICE_FUSED_KERNELS_H

#include "device/device.h"

static inline bool rk_has_kernel(const rk_tensor *operand, rk_kernel kernel) {
    return rk_device_of(operand)->kernel[kernel] != NULL;
}

/* The weight is outputs x inputs, and x and y are rows of those lengths.
 * dense:      out {y} = x weight' + bias, from in {x, weight, bias?}.
 * dense_grad: out {dx?, dweight?, dbias?} from in {x, dy, weight}. The parameters' gradients are
 *             added, times `scale`. */
typedef struct rk_dense_args {
    double scale;
} rk_dense_args;

/* They save the cost of the launches, which only on the host rivals that of a small product. */
static inline bool rk_prefers_dense(const rk_tensor *operand) {
    return rk_device_of(operand)->is_host && rk_has_kernel(operand, rk_kernel_dense);
}

/* Batch normalisation, plus a residual, and then ReLU. They take rk_batch_norm_args, and the
 * operands of batch_norm and batch_norm_grad followed by these:
 * rectified_norm:      in {.., residual?}.
 * rectified_norm_grad: out {.., dresidual?}, in {.., y}. Only with dx is there a dresidual. */

#endif
