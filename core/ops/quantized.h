/* Copying and gathering quantised tensors, which is all that can be done with one. They lie in host
 * memory. Any view can be read, but only whole blocks can be written. */
#ifndef RK_OPS_QUANTIZED_H
#define RK_OPS_QUANTIZED_H

#include "tensor/tensor.h"

/* Whether a tensor is contiguous, and begins and ends at the edge of a block. */
static inline bool rk_is_whole_blocks(const rk_tensor *x) {
    const int block = rk_dtypes[x->dtype].block;
    return rk_is_contiguous(x) && x->offset % block == 0 && rk_count(x) % block == 0;
}

/* The same, and so does each slice along its first dimension. */
static inline bool rk_has_rows_of_blocks(const rk_tensor *x) {
    return x->ndim > 0 && rk_is_whole_blocks(x) &&
           rk_count(x) / x->size[0] % rk_dtypes[x->dtype].block == 0;
}

/* rk_copy, for tensors of one shape of which either or both are quantised. */
rk_status rk_copy_quantized(rk_tensor *to, const rk_tensor *from);

/* rk_gather_slices, along the first dimension. */
rk_status rk_gather_quantized(rk_tensor *result, const rk_tensor *x, int dim,
                              const rk_tensor *index);

#endif
