#include "ops/quantized.h"

#include "ops/index.h"
#include "ops/launch.h"
#include "tensor/view.h"

static rk_status convert_blocks(rk_tensor *to, const rk_tensor *from) {
    return rk_launch(rk_kernel_convert_blocks, &(rk_task){RK_FLOAT, {to}, {from}});
}

/* The bytes of a tensor of whole blocks, as a borrowed vector. */
static rk_tensor bytes_of(rk_storage *shell, const rk_tensor *x) {
    return rk_host_view(shell, rk_data(x), RK_BYTE, rk_dtype_bytes(x->dtype, rk_count(x)));
}

/* Decodes every block that `from` touches, and copies from the same view of the result. */
static rk_status decode_span(rk_tensor *to, const rk_tensor *from) {
    const int block = rk_dtypes[from->dtype].block;
    const int64_t skipped = from->offset % block;
    const rk_shape span = *RK_SHAPE(rk_ceil_div(skipped + rk_span(from), block) * block);
    RK_SCRATCH rk_tensor blocks = rk_empty_like(from), values = rk_empty(rk_cpu(), RK_FLOAT);
    RK_TRY(rk_tensor_set_storage(&blocks, from->storage, from->offset - skipped, &span, NULL));
    RK_TRY(rk_tensor_resize(&values, &span));
    RK_TRY(convert_blocks(&values, &blocks));
    RK_TRY(rk_tensor_set_storage(&values, values.storage, skipped, &from->shape, from->stride));
    return rk_copy(to, &values);
}

rk_status rk_copy_quantized(rk_tensor *to, const rk_tensor *from) {
    RK_TRY(rk_check_bounds(to));
    RK_TRY(rk_check_bounds(from));
    if (!rk_dtype_is_quantized(to->dtype)) {
        const bool is_direct = to->dtype == RK_FLOAT && rk_device_of(to)->is_host &&
                               rk_is_contiguous(to) && rk_is_whole_blocks(from);
        return is_direct ? convert_blocks(to, from) : decode_span(to, from);
    }
    if (!rk_is_whole_blocks(to))
        return rk_fail(
            RK_ERROR_SHAPE,
            "%s elements are written in whole blocks of %d, which this view of %s is not",
            rk_dtype_name(to->dtype), rk_dtypes[to->dtype].block, RK_SIZES(to));
    if (from->dtype == to->dtype && rk_is_whole_blocks(from)) {
        RK_TRY(rk_storage_prepare_write(to->storage));
        return rk_device_transfer(rk_cpu(), rk_data(to), rk_cpu(), rk_data(from),
                                  (size_t)rk_dtype_bytes(to->dtype, rk_count(to)));
    }
    RK_SCRATCH rk_tensor values = rk_empty(rk_cpu(), RK_FLOAT);
    RK_TRY(rk_contiguous(&values, from));
    return convert_blocks(to, &values);
}

rk_status rk_gather_quantized(rk_tensor *result, const rk_tensor *x, int dim,
                              const rk_tensor *index) {
    RK_TRY(rk_check_same_type(result, x));
    RK_TRY(rk_check_bounds(x));
    if (dim != 0 || !rk_has_rows_of_blocks(x)) return rk_dtype_refuse_quantized(x->dtype);
    rk_shape shape = x->shape;
    shape.size[0] = rk_count(index);
    RK_SCRATCH rk_tensor gathered = rk_empty_like(x);
    RK_TRY(rk_tensor_resize(&gathered, &shape));

    rk_storage shells[2];
    const rk_tensor from = bytes_of(&shells[0], x), to = bytes_of(&shells[1], &gathered);
    const int64_t row_bytes = rk_count(&from) / x->size[0];
    const rk_tensor all = rk_reshaped(&from, RK_SHAPE(x->size[0], row_bytes));
    rk_tensor chosen = rk_reshaped(&to, RK_SHAPE(shape.size[0], row_bytes));
    RK_TRY(rk_gather_slices(&chosen, &all, 0, index));
    return rk_assign(result, &gathered);
}
