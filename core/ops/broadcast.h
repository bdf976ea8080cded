/* Operations that broadcast as NumPy does, where every operand may grow. Shapes are aligned on
 * their last dimensions. A result is resized, and may be an operand. */
#ifndef RK_OPS_BROADCAST_H
#define RK_OPS_BROADCAST_H

#include "tensor/tensor.h"

/* The product of the matrices in the last two dimensions; the others are broadcast. A vector is a
 * row of `a` or a column of `b`, and the result lacks that dimension, unless it has no other. */
rk_status rk_broadcast_matmul(rk_tensor *result, const rk_tensor *a, const rk_tensor *b);

/* `yes` where the mask is not 0, and else `no`. The mask may have any type and lie on the host. */
rk_status rk_where(rk_tensor *result, const rk_tensor *mask, const rk_tensor *yes,
                   const rk_tensor *no);

#endif
