#include "ops/reduce.h"

#include "device/device.h"
#include "ops/arrange.h"
#include "ops/launch.h"

#include <inttypes.h>
#include <math.h>

/* `result` has one element, or expands to the operands' shape. */
static rk_status launch(const rk_tensor *result, const rk_prepared *ready, rk_reduce_args args) {
    rk_tensor padded = *result;
    while (padded.ndim < ready->lead->ndim) padded = rk_unsqueezed(&padded, 0);
    args.formula = ready->formula;
    return rk_launch(rk_kernel_reduce,
                     &(rk_task){
                         .type = ready->type,
                         .out = {&padded},
                         .in = {ready->operand[0], ready->operand[1], ready->operand[2]},
                         .args = &args,
                     });
}

static rk_status prepare(rk_prepared *ready, const rk_expr *expr) {
    if (!expr->x) return rk_fail(RK_ERROR_ARGUMENT, "a reduction needs a tensor");
    return rk_prepare(ready, expr, NULL);
}

rk_status rk_reduce_all(double *value, rk_fold fold, const rk_expr *expr) {
    RK_PREPARED(ready);
    RK_TRY(prepare(&ready, expr));
    if (ready.lead->ndim == 0) {
        *value = fold == RK_FOLD_PRODUCT;
        if (fold == RK_FOLD_SUM || fold == RK_FOLD_PRODUCT) return RK_OK;
        return rk_fail(RK_ERROR_SHAPE, "an empty tensor has no largest or smallest element");
    }
    const rk_reduce_args args = {.fold = fold, .scale = 1};
    if (rk_device_of(ready.lead)->is_host) {
        rk_storage shell;
        const rk_tensor result = rk_host_view(&shell, value, RK_DOUBLE, 1);
        return launch(&result, &ready, args);
    }
    RK_SCRATCH rk_tensor result = rk_empty(rk_device_of(ready.lead), RK_DOUBLE);
    RK_TRY(rk_tensor_resize(&result, RK_SHAPE(1)));
    RK_TRY(launch(&result, &ready, args));
    return rk_storage_get(result.storage, 0, value);
}

rk_status rk_reduce_dim(rk_tensor *result, rk_fold fold, const rk_expr *expr, int dim) {
    RK_PREPARED(ready);
    RK_TRY(prepare(&ready, expr));
    RK_TRY(rk_shape_check_dim(&ready.lead->shape, dim));
    const rk_tensor before = *result;
    rk_shape shape = ready.lead->shape;
    shape.size[dim] = 1;
    for (int i = 0; i < RK_EXPR_OPERANDS; i++)
        if (ready.operand[i] == result) ready.operand[i] = &before;
    RK_TRY(rk_tensor_resize(result, &shape));
    return launch(result, &ready, (rk_reduce_args){.fold = fold, .scale = 1});
}

rk_status rk_sum_into(rk_tensor *result, bool accumulate, double scale, const rk_expr *expr) {
    RK_PREPARED(ready);
    RK_TRY(prepare(&ready, expr));
    if (ready.lead->ndim == 0) return accumulate ? RK_OK : rk_fill(result, 0);
    if (!rk_shape_expands_to(&result->shape, &ready.lead->shape))
        return rk_fail(RK_ERROR_SHAPE, "cannot sum %s into %s", RK_SIZES(ready.lead),
                       RK_SIZES(result));
    const rk_reduce_args args = {.fold = RK_FOLD_SUM, .scale = scale, .accumulate = accumulate};
    return launch(result, &ready, args);
}

rk_status rk_sum(double *sum, const rk_tensor *x) {
    RK_REFUSE_NULL(sum, x);
    return rk_reduce_all(sum, RK_FOLD_SUM, RK_EXPR(copy, .x = x));
}

/* ---- Statistics ---- */

static rk_tensor no_doubles(const rk_tensor *beside) {
    return rk_empty(rk_device_of(beside), RK_DOUBLE);
}

/* Half and Float are summed in double as they are, but a sum of Longs could wrap. */
static rk_expr values_of(const rk_tensor *x) {
    return (rk_expr){rk_op_copy, .x = x, .in_double = x->dtype == RK_LONG};
}

rk_status rk_mean_all(double *mean, const rk_tensor *x) {
    if (x->ndim == 0) return rk_fail(RK_ERROR_SHAPE, "an empty tensor has no mean");
    const rk_expr values = values_of(x);
    RK_TRY(rk_reduce_all(mean, RK_FOLD_SUM, &values));
    *mean /= (double)rk_count(x);
    return RK_OK;
}

rk_status rk_mean(rk_tensor *result, const rk_tensor *x, int dim) {
    RK_SCRATCH rk_tensor sums = no_doubles(x);
    const rk_expr values = values_of(x);
    RK_TRY(rk_reduce_dim(&sums, RK_FOLD_SUM, &values, dim));
    return rk_map(result, RK_EXPR(cdiv, .x = &sums, .number = (double)x->size[dim]));
}

rk_status rk_variance_all(double *variance, const rk_tensor *x, rk_variance_kind kind) {
    double mean = 0;
    RK_TRY(rk_mean_all(&mean, x));
    RK_TRY(rk_reduce_all(variance, RK_FOLD_SUM,
                         RK_EXPR(gap_square, .x = x, .number = mean, .in_double = true)));
    *variance /= (double)(rk_count(x) - !kind.biased);
    if (kind.root) *variance = sqrt(*variance);
    return RK_OK;
}

rk_status rk_variance(rk_tensor *result, const rk_tensor *x, int dim, rk_variance_kind kind) {
    RK_SCRATCH rk_tensor means = no_doubles(x), sums = means;
    RK_TRY(rk_mean(&means, x, dim));
    RK_TRY(rk_reduce_dim(&sums, RK_FOLD_SUM,
                         RK_EXPR(gap_square, .x = x, .u = &means, .in_double = true), dim));
    const double count = (double)(x->size[dim] - !kind.biased);
    RK_TRY(rk_map(kind.root ? &sums : result, RK_EXPR(cdiv, .x = &sums, .number = count)));
    return kind.root ? rk_map(result, RK_EXPR(sqrt, .x = &sums)) : RK_OK;
}

/* A norm is fold(term) ^ exponent. */
typedef struct norm_plan {
    rk_fold fold;
    rk_expr term;
    double exponent;
} norm_plan;

static norm_plan plan_norm(const rk_tensor *x, const rk_tensor *y, double p) {
    norm_plan plan = {RK_FOLD_SUM, {rk_op_gap, .x = x, .u = y, .a = p, .in_double = true}, 1};
    if (p == 0) {
        plan.term.op = rk_op_ne;
    } else if (isinf(p)) {
        plan.fold = p > 0 ? RK_FOLD_MAX : RK_FOLD_MIN;
    } else if (p != 1) {
        plan.term.op = p != 2 ? rk_op_gap_power : y ? rk_op_gap_square : rk_op_square;
        plan.exponent = 1 / p;
    }
    return plan;
}

rk_status rk_norm_all(double *norm, const rk_tensor *x, const rk_tensor *y, double p) {
    if (y) RK_TRY(rk_check_same_type(x, y));
    if (p == 2 && x->dtype == RK_FLOAT && !y) {
        /* Squares in float are faster, and will do unless they overflow or underflow. */
        RK_TRY(rk_reduce_all(norm, RK_FOLD_SUM, RK_EXPR(square, .x = x)));
        *norm = sqrt(*norm);
        if (*norm > 1e-10 && isfinite(*norm)) return RK_OK;
    }
    const norm_plan plan = plan_norm(x, y, p);
    RK_TRY(rk_reduce_all(norm, x->ndim > 0 ? plan.fold : RK_FOLD_SUM, &plan.term));
    *norm = p == 2 ? sqrt(*norm) : pow(*norm, plan.exponent);
    return RK_OK;
}

rk_status rk_norm(rk_tensor *result, const rk_tensor *x, double p, int dim) {
    const norm_plan plan = plan_norm(x, NULL, p);
    RK_SCRATCH rk_tensor folded = no_doubles(x);
    RK_TRY(rk_reduce_dim(&folded, plan.fold, &plan.term, dim));
    return rk_power(result, &folded, plan.exponent);
}

rk_status rk_renorm(rk_tensor *result, const rk_tensor *x, double p, int dim, double limit) {
    RK_TRY(rk_check_same_type(result, x));
    RK_TRY(rk_shape_check_dim(&x->shape, dim));
    if (!(p > 0) || !(limit >= 0) || x->ndim < 2)
        return rk_fail(RK_ERROR_ARGUMENT,
                       "needs two or more dimensions, p > 0 and a limit >= 0, not %s, %g and %g",
                       RK_SIZES(x), p, limit);
    const rk_tensor slices = rk_transposed(x, 0, dim);
    RK_SCRATCH rk_tensor rows = rk_empty_like(x), factors = rows, norms = no_doubles(x),
                         over = rk_empty(rk_device_of(x), RK_BYTE);
    RK_TRY(rk_conform(&rows, &slices, RK_SHAPE(x->size[dim], rk_count(x) / x->size[dim])));
    RK_TRY(rk_norm(&norms, &rows, p, 1));
    RK_TRY(rk_map(&over, RK_EXPR(gt, .x = &norms, .number = limit)));
    RK_TRY(rk_map(&norms, RK_EXPR(shift, .x = &norms, .a = 1e-7)));
    RK_TRY(rk_map(&norms, RK_EXPR(cdiv, .u = &norms, .number = limit)));
    RK_TRY(rk_map(&factors, RK_EXPR(where, .x = &over, .u = &norms, .number = 1)));
    rk_shape shape = x->shape;
    for (int d = 0; d < shape.ndim; d++) shape.size[d] = d == dim ? x->size[d] : 1;
    const rk_tensor each = rk_reshaped(&factors, &shape);
    return rk_mul(result, x, &each);
}

static rk_status resolve_range(rk_bins *bins, const rk_tensor *x) {
    if (bins->low == bins->high && x->ndim > 0) {
        RK_TRY(rk_reduce_all(&bins->low, RK_FOLD_MIN, RK_EXPR(copy, .x = x)));
        RK_TRY(rk_reduce_all(&bins->high, RK_FOLD_MAX, RK_EXPR(copy, .x = x)));
    }
    if (bins->low == bins->high) bins->low--, bins->high++;
    if (bins->count > 0 && bins->low < bins->high && isfinite(bins->high - bins->low)) return RK_OK;
    return rk_fail(RK_ERROR_ARGUMENT, "cannot cut the range from %g to %g into %" PRId64 " bins",
                   bins->low, bins->high, bins->count);
}

/* Float values are binned in float, so that one written like a bin's edge falls on that edge. */
static int64_t bin_of(double value, const rk_bins *bins, bool single) {
#define BIN(type)                                                                                  \
    ((type)value >= (type)bins->low && (type)value <= (type)bins->high                             \
         ? rk_truncate(((type)value - (type)bins->low) / ((type)bins->high - (type)bins->low) *    \
                       (type)bins->count)                                                          \
         : -1)
    return rk_min(bins->count - 1, single ? BIN(float) : BIN(double));
}

rk_status rk_histogram(rk_tensor *result, const rk_tensor *x, rk_bins bins, bool by_row) {
    if (by_row) RK_TRY(rk_check_ndim(x, 2, "the batch"));
    RK_TRY(resolve_range(&bins, x));
    RK_SCRATCH rk_tensor values = rk_empty(rk_cpu(), RK_DOUBLE), counts = values;
    RK_TRY(rk_contiguous(&values, x));
    RK_TRY(rk_check_bounds(&values));
    const int64_t rows = by_row ? x->size[0] : 1, length = rk_count(x) / rows;
    RK_TRY(rk_tensor_resize(&counts, by_row ? RK_SHAPE(rows, bins.count) : RK_SHAPE(bins.count)));
    RK_TRY(rk_fill(&counts, 0));
    const double *value = rk_data(&values);
    for (int64_t row = 0; value && row < rows; row++) {
        double *count = (double *)rk_data(&counts) + row * bins.count;
        for (int64_t i = 0; i < length; i++) {
            const int64_t bin = bin_of(*value++, &bins, x->dtype == RK_FLOAT);
            if (bin >= 0) count[bin]++;
        }
    }
    return rk_assign(result, &counts);
}
