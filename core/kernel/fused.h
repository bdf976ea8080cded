/* The contracts of the kernels that do the work of several others, in the manner of kernels.h.
 * They are optional: a caller uses one only if rk_has_kernel says so. */
#ifndef RK_KERNEL_FUSED_H
#define RK_KERNEL_FUSED_H

#include "kernel/kernels.h"

static inline bool rk_has_kernel(const rk_tensor *operand, rk_kernel kernel) {
    return rk_device_of(operand)->kernel[kernel] != NULL;
}

/* map_chain: the maps in order, of which out {y} is the last result. Each computes in Float, on
 * operands that are Float or bfloat16 and dense in one order. All have as many elements, and the
 * caller has checked their bounds. */
enum { RK_LONGEST_CHAIN = 8 };
typedef struct rk_chain_args {
    const rk_task *maps;
    int count;
} rk_chain_args;

/* The weight is outputs x inputs, and x and y are rows of those lengths.
 * dense:      out {y} = x weight' + bias, from in {x, weight, bias?}.
 * dense_grad: out {dx?, dweight?, dbias?} from in {x, dy, weight}. The parameters' gradients are
 *             added, times `scale`. */
typedef struct rk_dense_args {
    double scale;
    const rk_formula *activation;
} rk_dense_args;

/* Batch normalisation, plus a residual, and then ReLU. They take rk_batch_norm_args, and the
 * operands of batch_norm and batch_norm_grad followed by these:
 * rectified_norm:      in {.., residual?}.
 * rectified_norm_grad: out {.., dresidual?}, in {.., y}. Only with dx is there a dresidual. */

/* ---- Talents ----
 *
 * activations: dense and convolution apply the unary op `activation`, unless it is NULL, to y.
 *
 * bfloat16:    map and reduce take that type for any operand, and matmul for a and b, with c in it
 *              or in Float. The dense, convolution, pooling and batch normalisation kernels take it
 *              for all of x, y, the residual and their gradients at once, while parameters and
 *              statistics stay Float. Sums are in Float, and a product rounds its weight first. */

#endif
