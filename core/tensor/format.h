/* The forms, other than Torch7's, in which a device may prefer its activations. */
#ifndef RK_TENSOR_FORMAT_H
#define RK_TENSOR_FORMAT_H

#include "tensor/view.h"

/* All zeros is the plain format: contiguous, and not in bfloat16. */
typedef struct rk_format {
    bool channels_last; /* dense, but with the second dimension innermost */
    bool bfloat16;      /* in place of Float */
} rk_format;

/* For a dense tensor. One that is contiguous too, as a single channel is, counts as plain. */
static inline rk_format rk_format_of(const rk_tensor *x) {
    const rk_format format = {!rk_is_contiguous(x), x->dtype == RK_BFLOAT16};
    return format;
}

/* The type of the elements in a format that is not bfloat16. */
static inline rk_dtype rk_plain_dtype(rk_dtype dtype) {
    return dtype == RK_BFLOAT16 ? RK_FLOAT : dtype;
}

/* The header of `x` with the strides and the type of a format. No element moves. */
rk_tensor rk_formatted(const rk_tensor *x, rk_format format);

bool rk_has_format(const rk_tensor *x, rk_format format);

#endif
