/* Sums, minima and maxima, statistics and sorting. */
#include "ops/arrange.h"
#include "ops/reduce.h"
#include "ops/sort.h"
#include "torch/native/module.h"

enum { SMALLEST, LARGEST };
enum { VARIANCE, DEVIATION };

static rk_status return_fold(const rkl_args *args, rk_fold fold, const rk_tensor *x) {
    double value = 0;
    RK_TRY(rk_reduce_all(&value, fold, RK_EXPR(copy, .x = x)));
    return rkl_return_number(args, value);
}

static rk_status fold_all(const rkl_args *args) {
    return return_fold(args, args->variant, args->tensor[0]);
}

static rk_status fold_along(const rkl_args *args) {
    return rk_reduce_dim(args->tensor[0], args->variant, RK_EXPR(copy, .x = args->tensor[1]),
                         args->dim[0]);
}

static rk_status scan(const rkl_args *args) {
    return rk_scan(args->tensor[0], args->variant, args->tensor[1], args->dim[0]);
}

static rk_status trace(const rkl_args *args) {
    RK_TRY(rk_check_ndim(args->tensor[0], 2, "the matrix"));
    const rk_tensor diagonal = rk_diagonal(args->tensor[0], 0);
    return return_fold(args, RK_FOLD_SUM, &diagonal);
}

/* Returns whether `test` holds for some element, or with `none` whether it holds for none. */
static rk_status return_found(const rkl_args *args, const rk_expr *test, bool none) {
    double count = 0;
    RK_TRY(rk_reduce_all(&count, RK_FOLD_SUM, test));
    return rkl_return_boolean(args, (count == 0) == none);
}

static rk_status all(const rkl_args *args) {
    return return_found(args, RK_EXPR(eq, .x = args->tensor[0]), true);
}

static rk_status any(const rkl_args *args) {
    return return_found(args, RK_EXPR(ne, .x = args->tensor[0]), false);
}

static rk_status equal(const rkl_args *args) {
    const rk_tensor *a = args->tensor[0], *b = args->tensor[1];
    RK_TRY(rk_check_same_type(a, b));
    if (!rk_shape_equal(&a->shape, &b->shape)) return rkl_return_boolean(args, false);
    return return_found(args, RK_EXPR(ne, .x = a, .u = b), true);
}

/* Pushes the result of a row that starts "tensor? tensor". For integers, a new one is Double. */
static rk_tensor *floating_result(const rkl_args *args) {
    const rk_tensor *x = args->tensor[1];
    if (!args->tensor[0])
        return rkl_new_tensor(args->L, rk_device_of(x),
                              rk_dtype_is_floating(x->dtype) ? x->dtype : RK_DOUBLE);
    lua_pushvalue(args->L, 1);
    return args->tensor[0];
}

static rk_status mean_all(const rkl_args *args) {
    double value = 0;
    RK_TRY(rk_mean_all(&value, args->tensor[0]));
    return rkl_return_number(args, value);
}

static rk_status mean_along(const rkl_args *args) {
    return rk_mean(floating_result(args), args->tensor[1], args->dim[0]);
}

static rk_variance_kind variance_kind(const rkl_args *args) {
    return (rk_variance_kind){.biased = args->flag[0], .root = args->variant == DEVIATION};
}

static rk_status variance_all(const rkl_args *args) {
    double value = 0;
    RK_TRY(rk_variance_all(&value, args->tensor[0], variance_kind(args)));
    return rkl_return_number(args, value);
}

static rk_status variance_along(const rkl_args *args) {
    return rk_variance(floating_result(args), args->tensor[1], args->dim[0], variance_kind(args));
}

static rk_status norm_all(const rkl_args *args) {
    double value = 0;
    const rk_tensor *other = args->variant == 2 ? args->tensor[1] : NULL;
    RK_TRY(rk_norm_all(&value, args->tensor[0], other, args->number[0]));
    return rkl_return_number(args, value);
}

static rk_status norm_along(const rkl_args *args) {
    return rk_norm(floating_result(args), args->tensor[1], args->number[0], args->dim[0]);
}

static rk_status renorm(const rkl_args *args) {
    return rk_renorm(args->tensor[0], args->tensor[1], args->number[0], args->dim[0],
                     args->number[1]);
}

static rk_status histogram(const rkl_args *args) {
    const rk_bins bins = {args->integer[0], args->number[0], args->number[1]};
    return rk_histogram(floating_result(args), args->tensor[1], bins, args->variant == 2);
}

/* The rows below start "out indices tensor", and work along the last dimension unless told. */
#define ALONG_LINES(args) (args)->tensor[0], (args)->tensor[1], (args)->tensor[2], line_dim(args)

static int line_dim(const rkl_args *args) {
    return args->dim[0] != RKL_NO_DIM ? args->dim[0] : (int)rk_max(0, args->tensor[2]->ndim - 1);
}

/* For a dimension that is out of range, which the core then refuses, any length will do. */
static int64_t line_length(const rkl_args *args) {
    const int dim = line_dim(args);
    return dim >= 0 && dim < args->tensor[2]->ndim ? args->tensor[2]->size[dim] : 1;
}

static rk_status min_or_max(const rkl_args *args) {
    return rk_arg_reduce(ALONG_LINES(args), args->variant == LARGEST);
}

static rk_status index_along(const rkl_args *args) {
    RK_SCRATCH rk_tensor values = rk_empty_like(args->tensor[1]);
    return rk_arg_reduce(&values, args->tensor[0], args->tensor[1], args->dim[0],
                         args->variant == LARGEST);
}

/* It counts through all the elements in row-major order. */
static rk_status index_of_all(const rkl_args *args) {
    const rk_tensor *x = args->tensor[0];
    if (x->ndim == 0) return rk_fail(RK_ERROR_SHAPE, "the tensor is empty");
    RK_SCRATCH rk_tensor line = rk_empty_like(x), value = line,
                         index = rk_empty(rk_device_of(x), RK_LONG);
    RK_TRY(rk_conform(&line, x, RK_SHAPE(rk_count(x))));
    RK_TRY(rk_arg_reduce(&value, &index, &line, 0, args->variant == LARGEST));
    double found = 0;
    RK_TRY(rk_storage_get(index.storage, index.offset, &found));
    return rkl_return_number(args, found);
}

static rk_status softmax(const rkl_args *args) {
    return rk_softmax(args->tensor[0], args->tensor[1], NULL, args->dim[0], args->variant);
}

static rk_status sort(const rkl_args *args) {
    return rk_sort(ALONG_LINES(args), line_length(args), args->flag[0]);
}

static rk_status top(const rkl_args *args) {
    return rk_sort(ALONG_LINES(args), args->integer[0], args->flag[0]);
}

static rk_status kth_smallest(const rkl_args *args) {
    return rk_kth_smallest(ALONG_LINES(args), args->integer[0]);
}

static rk_status median(const rkl_args *args) {
    return rk_kth_smallest(ALONG_LINES(args), rk_ceil_div(line_length(args), 2));
}

static rk_status mode(const rkl_args *args) {
    return rk_mode(ALONG_LINES(args));
}

static const rkl_row rows[] = {
    {"sum", "tensor", fold_all, RK_FOLD_SUM},
    {"sum", "out tensor dim", fold_along, RK_FOLD_SUM},
    {"prod", "tensor", fold_all, RK_FOLD_PRODUCT},
    {"prod", "out tensor dim", fold_along, RK_FOLD_PRODUCT},
    {"max", "tensor", fold_all, RK_FOLD_MAX},
    {"max", "out indices tensor dim", min_or_max, LARGEST},
    {"min", "tensor", fold_all, RK_FOLD_MIN},
    {"min", "out indices tensor dim", min_or_max, SMALLEST},
    {"argmax", "tensor", index_of_all, LARGEST},
    {"argmax", "indices tensor dim", index_along, LARGEST},
    {"argmin", "tensor", index_of_all, SMALLEST},
    {"argmin", "indices tensor dim", index_along, SMALLEST},
    {"softmax", "out tensor dim=-1", softmax, false},
    {"logSoftmax", "out tensor dim=-1", softmax, true},
    {"cumsum", "out tensor dim=1", scan, RK_FOLD_SUM},
    {"cumprod", "out tensor dim=1", scan, RK_FOLD_PRODUCT},
    {"trace", "tensor", trace},
    {"all", "tensor", all},
    {"any", "tensor", any},
    {"equal", "tensor tensor", equal},

    {"mean", "tensor", mean_all},
    {"mean", "tensor? tensor dim", mean_along},
    {"var", "tensor boolean?", variance_all, VARIANCE},
    {"var", "tensor? tensor dim boolean?", variance_along, VARIANCE},
    {"std", "tensor boolean?", variance_all, DEVIATION},
    {"std", "tensor? tensor dim boolean?", variance_along, DEVIATION},
    {"renorm", "inout source number dim number", renorm},

    /* The variant counts the operands. */
    {"dist", "tensor tensor number=2", norm_all, 2},
    {"norm", "tensor number=2", norm_all, 1},
    {"norm", "tensor? tensor number dim", norm_along},

    /* The variant counts the dimensions of the result. */
    {"histc", "tensor? tensor integer=100 number=0 number=0", histogram, 1},
    {"bhistc", "tensor? tensor integer=100 number=0 number=0", histogram, 2},

    {"sort", "out indices tensor dim? boolean?", sort},
    {"topk", "out indices tensor integer=1 dim? boolean? boolean?", top},
    {"kthvalue", "out indices tensor integer dim?", kth_smallest},
    {"median", "out indices tensor dim?", median},
    {"mode", "out indices tensor dim?", mode},
};
TORCH_ROWS(rows)
