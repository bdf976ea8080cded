#include "tensor/view.h"

#include <inttypes.h>

rk_tensor rk_narrowed(const rk_tensor *tensor, int dim, int64_t start, int64_t length) {
    rk_tensor view = *tensor;
    view.offset += start * view.stride[dim];
    view.size[dim] = length;
    return view;
}

rk_tensor rk_selected(const rk_tensor *tensor, int dim, int64_t index) {
    rk_tensor view = rk_narrowed(tensor, dim, index, 1);
    if (view.ndim == 1) return view;
    view.ndim--;
    for (int d = dim; d < view.ndim; d++) {
        view.size[d] = view.size[d + 1];
        view.stride[d] = view.stride[d + 1];
    }
    return view;
}

rk_tensor rk_transposed(const rk_tensor *tensor, int dim, int other) {
    rk_tensor view = *tensor;
    view.size[dim] = tensor->size[other];
    view.size[other] = tensor->size[dim];
    view.stride[dim] = tensor->stride[other];
    view.stride[other] = tensor->stride[dim];
    return view;
}

rk_tensor rk_unsqueezed(const rk_tensor *tensor, int dim) {
    rk_tensor view = *tensor;
    for (int d = view.ndim++; d > dim; d--) {
        view.size[d] = view.size[d - 1];
        view.stride[d] = view.stride[d - 1];
    }
    view.size[dim] = 1;
    view.stride[dim] = dim + 1 < view.ndim ? view.size[dim + 1] * view.stride[dim + 1] : 1;
    return view;
}

rk_tensor rk_expanded(const rk_tensor *tensor, const rk_shape *shape) {
    rk_tensor view = *tensor;
    const int added = shape->ndim - tensor->ndim;
    view.ndim = shape->ndim;
    for (int d = 0; d < view.ndim; d++) {
        const bool kept = d >= added && tensor->size[d - added] == shape->size[d];
        view.size[d] = shape->size[d];
        view.stride[d] = kept ? tensor->stride[d - added] : 0;
    }
    return view;
}

rk_tensor rk_reshaped(const rk_tensor *tensor, const rk_shape *shape) {
    rk_tensor view = *tensor;
    view.ndim = shape->ndim;
    int64_t stride = 1;
    for (int d = view.ndim - 1; d >= 0; d--) {
        view.size[d] = shape->size[d];
        view.stride[d] = stride;
        stride *= view.size[d];
    }
    return view;
}

/* Works from the last dimension to the first. Old dimensions are merged into runs with one stride,
 * and each new dimension is split off the current run. It fails if one would span two runs. */
bool rk_try_reshape(rk_tensor *view, const rk_tensor *tensor, const rk_shape *shape) {
    rk_tensor result = rk_reshaped(tensor, shape);
    int old = tensor->ndim - 1;
    int64_t left = 1, stride = 1;
    for (int d = shape->ndim - 1; d >= 0; d--) {
        for (; left % shape->size[d] != 0; old--) {
            if (tensor->size[old] == 1) continue;
            if (left == 1)
                stride = tensor->stride[old];
            else if (tensor->stride[old] != left * stride)
                return false;
            left *= tensor->size[old];
        }
        result.stride[d] = stride;
        stride *= shape->size[d];
        left /= shape->size[d];
    }
    *view = result;
    return true;
}

rk_tensor rk_storage_view(rk_storage *storage) {
    return (rk_tensor){
        .shape = {storage->size > 0, {storage->size}},
        .stride = {1},
        .storage = storage,
        .home = storage->device,
        .dtype = storage->dtype,
    };
}

rk_tensor rk_host_view(rk_storage *shell, void *data, rk_dtype dtype, int64_t count) {
    *shell = (rk_storage){.data = data, .size = count, .dtype = dtype, .device = rk_cpu()};
    shell->references = shell->borrowers = 1;
    return rk_storage_view(shell);
}

rk_status rk_tensor_narrow(rk_tensor *view, const rk_tensor *source, int dim, int64_t start,
                           int64_t length) {
    RK_REFUSE_NULL(view, source);
    RK_TRY(rk_shape_check_dim(&source->shape, dim));
    if (start < 0 || length < 1 || length > source->size[dim] - start)
        return rk_fail(RK_ERROR_RANGE,
                       "%" PRId64 " slices from position %" PRId64
                       " are out of range for dimension %d of %s",
                       length, start + 1, dim + 1, RK_SIZES(source));
    const rk_tensor part = rk_narrowed(source, dim, start, length);
    return rk_tensor_set(view, &part);
}

rk_status rk_tensor_select(rk_tensor *view, const rk_tensor *source, int dim, int64_t index) {
    RK_REFUSE_NULL(view, source);
    RK_TRY(rk_shape_check_dim(&source->shape, dim));
    if (index < 0 || index >= source->size[dim])
        return rk_fail(RK_ERROR_RANGE, "index %" PRId64 " is out of range for dimension %d of %s",
                       index + 1, dim + 1, RK_SIZES(source));
    const rk_tensor slice = rk_selected(source, dim, index);
    return rk_tensor_set(view, &slice);
}

rk_status rk_tensor_transpose(rk_tensor *view, const rk_tensor *source, int dim, int other) {
    RK_REFUSE_NULL(view, source);
    RK_TRY(rk_shape_check_dim(&source->shape, dim));
    RK_TRY(rk_shape_check_dim(&source->shape, other));
    const rk_tensor swapped = rk_transposed(source, dim, other);
    return rk_tensor_set(view, &swapped);
}

rk_status rk_tensor_view(rk_tensor *view, const rk_tensor *source, const rk_shape *shape) {
    RK_REFUSE_NULL(view, source, shape);
    rk_shape resolved = *shape;
    RK_TRY(rk_shape_resolve(&resolved, &source->shape));
    rk_tensor reshaped = *source;
    if (source->ndim > 0 && !rk_try_reshape(&reshaped, source, &resolved))
        return rk_fail(RK_ERROR_SHAPE, "cannot view a %s tensor that is not contiguous as %s",
                       RK_SIZES(source), RK_SIZES(shape));
    return rk_tensor_set(view, &reshaped);
}

rk_status rk_tensor_expand(rk_tensor *view, const rk_tensor *source, const rk_shape *shape) {
    RK_REFUSE_NULL(view, source, shape);
    int64_t count = 0;
    RK_TRY(rk_shape_checked_count(&count, shape));
    if (source->ndim == 0 && count == 0) return rk_tensor_set(view, source);
    if (count == 0 || !rk_shape_expands_to(&source->shape, shape))
        return rk_fail(RK_ERROR_SHAPE, "cannot expand %s to %s: only a size of 1 can grow",
                       RK_SIZES(source), RK_SIZES(shape));
    const rk_tensor expanded = rk_expanded(source, shape);
    return rk_tensor_set(view, &expanded);
}

rk_status rk_tensor_unfold(rk_tensor *view, const rk_tensor *source, int dim, int64_t length,
                           int64_t step) {
    RK_REFUSE_NULL(view, source);
    RK_TRY(rk_shape_check_dim(&source->shape, dim));
    RK_TRY(rk_shape_check_rank(source->ndim + 1));
    if (length < 1 || length > source->size[dim] || step < 1)
        return rk_fail(RK_ERROR_RANGE,
                       "windows of size %" PRId64 " and step %" PRId64
                       " are out of range for dimension %d of %s",
                       length, step, dim + 1, RK_SIZES(source));
    rk_tensor windows = rk_unsqueezed(source, source->ndim);
    windows.size[source->ndim] = length;
    windows.stride[source->ndim] = source->stride[dim];
    windows.size[dim] = (source->size[dim] - length) / step + 1;
    windows.stride[dim] *= rk_min(step, source->size[dim]);
    int64_t count = 0;
    RK_TRY(rk_shape_checked_count(&count, &windows.shape));
    return rk_tensor_set(view, &windows);
}

/* ---- Memory formats ---- */

rk_tensor rk_formatted(const rk_tensor *x, rk_format format) {
    rk_tensor view = rk_reshaped(x, &x->shape);
    view.dtype = format.bfloat16 ? RK_BFLOAT16 : rk_plain_dtype(x->dtype);
    if (!format.channels_last || x->ndim < 2) return view;
    view.stride[1] = 1;
    for (int d = 2; d < x->ndim; d++) view.stride[d] *= x->size[1];
    return view;
}

bool rk_has_format(const rk_tensor *x, rk_format format) {
    const rk_tensor wanted = rk_formatted(x, format);
    return wanted.dtype == x->dtype && rk_same_view(x, &wanted);
}
