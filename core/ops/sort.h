/* Operations on each line of a tensor along one dimension. Results are resized, and may be `x`.
 * Indices count from 1, and the tensor that takes them may have any type and device. */
#ifndef RK_OPS_SORT_H
#define RK_OPS_SORT_H

#include "kernel/kernels.h"

/* The first largest or smallest element of each line, or its first NaN. */
rk_status rk_arg_reduce(rk_tensor *values, rk_tensor *indices, const rk_tensor *x, int dim,
                        bool largest);

/* The first `count` of each line in order. Equal elements keep theirs, and NaN is the largest. */
rk_status rk_sort(rk_tensor *values, rk_tensor *indices, const rk_tensor *x, int dim, int64_t count,
                  bool descending);

/* The element at `place`, from 1, of each line in ascending order. */
rk_status rk_kth_smallest(rk_tensor *values, rk_tensor *indices, const rk_tensor *x, int dim,
                          int64_t place);

/* The smallest of each line's most frequent values, and where it last occurs. */
rk_status rk_mode(rk_tensor *values, rk_tensor *indices, const rk_tensor *x, int dim);

/* Running sums or products. */
rk_status rk_scan(rk_tensor *result, rk_fold fold, const rk_tensor *x, int dim);

/* The softmax of each line, or its logarithm. Given the `gradient` of such a result `x`, it is the
 * gradient of the input instead. */
rk_status rk_softmax(rk_tensor *result, const rk_tensor *x, const rk_tensor *gradient, int dim,
                     bool log);

#endif
