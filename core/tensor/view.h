/* Borrowed views: values on the stack that show another tensor's elements and cost no allocation.
 * These trust their arguments; the rk_tensor_ functions of the public header check them. */
#ifndef RK_TENSOR_VIEW_H
#define RK_TENSOR_VIEW_H

#include "tensor/tensor.h"

rk_tensor rk_narrowed(const rk_tensor *tensor, int dim, int64_t start, int64_t length);
rk_tensor rk_selected(const rk_tensor *tensor, int dim, int64_t index);
rk_tensor rk_transposed(const rk_tensor *tensor, int dim, int other);

/* With a new dimension of size 1 at `dim`. There must be room for it. */
rk_tensor rk_unsqueezed(const rk_tensor *tensor, int dim);

/* For a tensor for which rk_shape_expands_to holds. */
rk_tensor rk_expanded(const rk_tensor *tensor, const rk_shape *shape);

/* For a contiguous tensor of as many elements as `shape`. */
rk_tensor rk_reshaped(const rk_tensor *tensor, const rk_shape *shape);

/* The same for any tensor; false if no strides can express it. */
bool rk_try_reshape(rk_tensor *view, const rk_tensor *tensor, const rk_shape *shape);

/* All of a storage, as a vector. */
rk_tensor rk_storage_view(rk_storage *storage);

/* A vector over `count` elements of a host array. The caller provides `shell` as its storage, which
 * must outlive the view and must not be retained. */
rk_tensor rk_host_view(rk_storage *shell, void *data, rk_dtype dtype, int64_t count);

/* ---- Memory formats ---- */

/* A memory format in which a device may prefer its activations. All zeros is the plain one,
 * Torch7's: contiguous, and not in bfloat16. */
typedef struct rk_format {
    bool channels_last; /* dense, but with the second dimension innermost */
    bool bfloat16;      /* in place of Float */
} rk_format;

/* The format of a dense tensor. One that fits both, as a single channel does, counts as plain. */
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
