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

/* A vector over `count` elements of a host array. `shell` must last as long as the view, which
 * must not be retained. */
rk_tensor rk_host_view(rk_storage *shell, void *data, rk_dtype dtype, int64_t count);

#endif
