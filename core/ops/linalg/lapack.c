#include "ops/linalg/lapack.h"

#include "ops/math/arrange.h"
#include "ops/reduce.h"

#include <limits.h>
#include <math.h>

static rk_status resize_by_columns(rk_tensor *matrix, int64_t rows, int64_t columns) {
    RK_TRY(rk_tensor_resize(matrix, RK_SHAPE(columns, rows)));
    return rk_tensor_transpose(matrix, matrix, 0, 1);
}

rk_status rk_array_new(rk_array *array, rk_dtype dtype, int64_t rows, int64_t columns) {
    if ((double)rows * (double)columns > INT_MAX)
        return rk_fail(RK_ERROR_SHAPE, "an array of %s is too large: LAPACK counts to %d",
                       RK_SIZES(RK_SHAPE(rows, columns)), INT_MAX);
    rk_array_clear(array);
    *array = (rk_array){rk_empty(rk_cpu(), dtype), (int)rows, (int)columns};
    RK_TRY(resize_by_columns(&array->tensor, rows, columns));
    array->data = rk_data(&array->tensor);
    return rk_fill(&array->tensor, 0);
}

rk_status rk_array_load(rk_array *array, const rk_tensor *x) {
    RK_TRY(rk_check_real(x));
    if (x->ndim != 1) RK_TRY(rk_check_ndim(x, 2, "a matrix"));
    RK_TRY(rk_array_new(array, x->dtype, x->size[0], x->ndim == 2 ? x->size[1] : 1));
    return rk_copy(&array->tensor, x);
}

rk_status rk_array_load_square(rk_array *array, const rk_tensor *x) {
    if (x->ndim == 2 && x->size[0] == x->size[1]) return rk_array_load(array, x);
    return rk_fail(RK_ERROR_SHAPE, "the matrix must be square, but is %s", RK_SIZES(x));
}

rk_status rk_array_check_finite(const rk_array *array) {
    double largest = 0;
    RK_TRY(rk_reduce_all(&largest, RK_FOLD_MAX, RK_EXPR(abs, .x = &array->tensor)));
    if (isfinite(largest)) return RK_OK;
    return rk_fail(RK_ERROR_ARGUMENT, "the matrix must be finite, but holds %g", fabs(largest));
}

rk_status rk_array_keep_triangle(rk_array *array, char triangle) {
    return rk_triangle(&array->tensor, &array->tensor, 0, triangle == 'U');
}

rk_status rk_deliver(rk_tensor *result, const rk_tensor *matrix) {
    if (rk_is_contiguous(result) || !rk_shape_equal(&result->shape, &matrix->shape))
        RK_TRY(resize_by_columns(result, matrix->size[0], matrix->size[1]));
    return rk_copy(result, matrix);
}

rk_status rk_deliver_vector(rk_tensor *result, const rk_array *array) {
    const rk_tensor column = rk_selected(&array->tensor, 1, 0);
    return rk_assign(result, &column);
}
