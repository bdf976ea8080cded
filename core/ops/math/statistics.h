/* Means, variances, norms and histograms. They are computed in Double from any element type, and a
 * result may have any. Those along `dim` resize the result to 1 in it. */
#ifndef RK_OPS_MATH_STATISTICS_H
#define RK_OPS_MATH_STATISTICS_H

#include "tensor/tensor.h"

rk_status rk_mean_all(double *mean, const rk_tensor *x);
rk_status rk_mean(rk_tensor *result, const rk_tensor *x, int dim);

typedef struct rk_spread {
    bool biased; /* divides by the count rather than by one less */
    bool root;   /* gives the standard deviation rather than the variance */
} rk_spread;

rk_status rk_variance_all(double *variance, const rk_tensor *x, rk_spread kind);
rk_status rk_variance(rk_tensor *result, const rk_tensor *x, int dim, rk_spread kind);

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
