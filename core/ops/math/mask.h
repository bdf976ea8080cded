/* Choosing elements by a mask. A mask has as many elements as the tensor, with which they pair up
 * in row-major order, and chooses where it is not 0. It may have any type and lie on the host. */
#ifndef RK_OPS_MATH_MASK_H
#define RK_OPS_MATH_MASK_H

#include "tensor/tensor.h"

/* Makes `result` a vector of the chosen elements. */
rk_status rk_masked_select(rk_tensor *result, const rk_tensor *x, const rk_tensor *mask);

rk_status rk_masked_fill(rk_tensor *x, const rk_tensor *mask, double value);

/* Replaces the chosen elements with the first of `values`. */
rk_status rk_masked_copy(rk_tensor *x, const rk_tensor *mask, const rk_tensor *values);

/* Gives `result` a row for each element that is not 0, with its position in each dimension. */
rk_status rk_nonzero(rk_tensor *result, const rk_tensor *x);

#endif
