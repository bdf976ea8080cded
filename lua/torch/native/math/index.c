/* Choosing elements by index or by mask. */
#include "ops/index.h"
#include "ops/broadcast.h"
#include "torch/native/module.h"

enum { REPLACE, ADD };

/* Makes `values`, an empty tensor, show the row's number in every place of `shape`. */
static rk_status repeat_number(rk_tensor *values, const rkl_args *args, const rk_shape *shape) {
    RK_TRY(rk_tensor_resize(values, RK_SHAPE(1)));
    RK_TRY(rk_fill(values, args->number[0]));
    return rk_tensor_expand(values, values, shape);
}

static rk_status gather(const rkl_args *args) {
    return rk_gather(args->tensor[0], args->tensor[1], args->dim[0], args->tensor[2]);
}

static rk_status scatter(const rkl_args *args) {
    return rk_scatter(args->tensor[0], args->dim[0], args->tensor[1], args->tensor[2],
                      args->variant == ADD);
}

static rk_status scatter_number(const rkl_args *args) {
    const rk_tensor *index = args->tensor[1];
    RK_SCRATCH rk_tensor values = rk_empty_like(args->tensor[0]);
    if (index->ndim > 0) RK_TRY(repeat_number(&values, args, &index->shape));
    return rk_scatter(args->tensor[0], args->dim[0], index, &values, false);
}

static rk_status gather_slices(const rkl_args *args) {
    return rk_gather_slices(args->tensor[0], args->tensor[1], args->dim[0], args->tensor[2]);
}

static rk_status scatter_slices(const rkl_args *args) {
    return rk_scatter_slices(args->tensor[0], args->dim[0], args->tensor[1], args->tensor[2],
                             args->variant == ADD);
}

static rk_status fill_slices(const rkl_args *args) {
    rk_tensor *x = args->tensor[0];
    const rk_tensor *index = args->tensor[1];
    if (index->ndim == 0) return RK_OK;
    RK_TRY(rk_shape_check_dim(&x->shape, args->dim[0]));
    rk_shape shape = x->shape;
    shape.size[args->dim[0]] = rk_count(index);
    RK_SCRATCH rk_tensor values = rk_empty_like(x);
    RK_TRY(repeat_number(&values, args, &shape));
    return rk_scatter_slices(x, args->dim[0], index, &values, false);
}

static rk_status masked_select(const rkl_args *args) {
    return rk_masked_select(args->tensor[0], args->tensor[1], args->tensor[2]);
}

static rk_status masked_fill(const rkl_args *args) {
    return rk_masked_fill(args->tensor[0], args->tensor[1], args->number[0]);
}

static rk_status masked_copy(const rkl_args *args) {
    return rk_masked_copy(args->tensor[0], args->tensor[1], args->tensor[2]);
}

/* The bits of the variant say which of the two values are numbers. A new result has the type of a
 * value that is a tensor, or else the default type. */
enum { YES_IS_NUMBER = 1, NO_IS_NUMBER = 2 };

static rk_status where(const rkl_args *args) {
    rk_tensor *result = args->tensor[0];
    const rk_tensor *mask = args->tensor[1];
    const bool has_tensor = args->variant != (YES_IS_NUMBER | NO_IS_NUMBER);
    if (result)
        lua_pushvalue(args->L, 1);
    else if (has_tensor)
        result = rkl_new_like(args->L, args->tensor[2]);
    else
        result = rkl_new_tensor(args->L, rk_device_of(mask), rkl_state_of(args->L)->dtype);
    RK_SCRATCH rk_tensor yes = rk_empty_like(has_tensor ? args->tensor[2] : result), no = yes;
    rk_tensor *value[] = {&yes, &no};
    for (int i = 0, numbers = 0, tensors = 2; i < RK_LENGTH(value); i++) {
        if (args->variant >> i & 1) {
            RK_TRY(rk_tensor_resize(value[i], RK_SHAPE(1)));
            RK_TRY(rk_fill(value[i], args->number[numbers++]));
        } else {
            value[i] = args->tensor[tensors++];
        }
    }
    return rk_where(result, mask, value[0], value[1]);
}

static rk_status nonzero(const rkl_args *args) {
    return rk_nonzero(args->tensor[0], args->tensor[1]);
}

static const rkl_row rows[] = {
    {"gather", "out tensor dim tensor", gather},
    {"scatter", "self dim tensor tensor", scatter},
    {"scatter", "self dim tensor number", scatter_number},
    {"scatter_add", "self dim tensor tensor", scatter, ADD, RKL_PRIVATE},
    {"index", "out tensor dim tensor", gather_slices, .place = RKL_METHOD},
    {"indexCopy", "self dim tensor tensor", scatter_slices, REPLACE, RKL_METHOD},
    {"indexAdd", "self dim tensor tensor", scatter_slices, ADD, RKL_METHOD},
    {"indexFill", "self dim tensor number", fill_slices, .place = RKL_METHOD},
    /* Given a result to fill, Torch7 returns the mask. */
    {"maskedSelect", "tensor tensor self", masked_select, .place = RKL_METHOD},
    {"maskedSelect", "out tensor tensor", masked_select, .place = RKL_METHOD},
    {"maskedFill", "self tensor number", masked_fill, .place = RKL_METHOD},
    {"maskedCopy", "self tensor tensor", masked_copy, .place = RKL_METHOD},
    {"where", "tensor? tensor tensor tensor", where},
    {"where", "tensor? tensor number tensor", where, YES_IS_NUMBER},
    {"where", "tensor? tensor tensor number", where, NO_IS_NUMBER},
    {"where", "tensor? tensor number number", where, YES_IS_NUMBER | NO_IS_NUMBER},
    {"nonzero", "indices tensor", nonzero},
};
TORCH_ROWS(rows)
