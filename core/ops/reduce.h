/* Reductions of an elementwise expression, which is never stored: a dot product is the sum of
 * RK_EXPR(cmul, .x = a, .u = b). The result may have any element type. */
#ifndef RK_OPS_REDUCE_H
#define RK_OPS_REDUCE_H

#include "ops/map.h"
#include "tensor/tensor.h"

/* Over all elements. Of none, the sum is 0, the product is 1, and max and min are errors. */
rk_status rk_reduce_all(double *value, rk_fold fold, const rk_expr *expr);

/* Along `dim`, in which `result` is resized to 1. */
rk_status rk_reduce_dim(rk_tensor *result, rk_fold fold, const rk_expr *expr, int dim);

/* result = (result if `accumulate`) + scale * the sum over every dimension in which `result`,
 * which keeps its shape, would be broadcast. This is the gradient of broadcasting. */
rk_status rk_sum_into(rk_tensor *result, bool accumulate, double scale, const rk_expr *expr);

/* ---- Statistics ---- */

/* Means, variances, norms and histograms. They are computed in Double from any element type, and a
 * result may have any. Those along `dim` resize the result to 1 in it. */

rk_status rk_mean_all(double *mean, const rk_tensor *x);
rk_status rk_mean(rk_tensor *result, const rk_tensor *x, int dim);

typedef struct rk_variance_kind {
    bool biased; /* divides by the count rather than by one less */
    bool root;   /* gives the standard deviation rather than the variance */
} rk_variance_kind;

rk_status rk_variance_all(double *variance, const rk_tensor *x, rk_variance_kind kind);
rk_status rk_variance(rk_tensor *result, const rk_tensor *x, int dim, rk_variance_kind kind);

/* The p-norm of x - y, or of x if `y` is NULL. For p = 0 it counts what is not 0, and for an
 * infinite p it is the largest or smallest magnitude. */
rk_status rk_norm_all(double *norm, const rk_tensor *x, const rk_tensor *y, double p);
rk_status rk_norm(rk_tensor *result, const rk_tensor *x, double p, int dim);

/* Scales down each slice along `dim` whose p-norm exceeds `limit`. */
rk_status rk_renorm(rk_tensor *result, const rk_tensor *x, double p, int dim, double limit);

/* Equal bins from `low` to `high`; if those are equal, over the range of the values. */
typedef struct rk_bins {
    int64_t count;
    double low, high;
} rk_bins;

/* Counts the values in each bin: all together, or for each row of a matrix. */
rk_status rk_histogram(rk_tensor *result, const rk_tensor *x, rk_bins bins, bool by_row);

#endif
