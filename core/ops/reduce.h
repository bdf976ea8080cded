/* Reductions of an elementwise expression, which is never stored: a dot product is the sum of
 * RK_EXPR(cmul, .x = a, .u = b). The result may have any element type. */
#ifndef RK_OPS_REDUCE_H
#define RK_OPS_REDUCE_H

#include "ops/map.h"

/* Over all elements. Of none, the sum is 0, the product is 1, and max and min are errors. */
rk_status rk_reduce_all(double *value, rk_fold fold, const rk_expr *expr);

/* Along `dim`, in which `result` is resized to 1. */
rk_status rk_reduce_dim(rk_tensor *result, rk_fold fold, const rk_expr *expr, int dim);

/* result = (result if `accumulate`) + scale * the sum over every dimension in which `result`,
 * which keeps its shape, would be broadcast. This is the gradient of broadcasting. */
rk_status rk_sum_into(rk_tensor *result, bool accumulate, double scale, const rk_expr *expr);

#endif
