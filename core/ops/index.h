/* Moving elements and slices by position. An index may have any element type and lie on the host;
 * its values count from 1. On a position out of range the CPU changes nothing. */
#ifndef RK_OPS_INDEX_H
#define RK_OPS_INDEX_H

#include "ops/copy.h"

/* result[.., i, ..] = x[.., index[.., i, ..], ..], where `result` is resized like `index`. */
rk_status rk_gather(rk_tensor *result, const rk_tensor *x, int dim, const rk_tensor *index);

/* result[.., index[.., i, ..], ..] = x[.., i, ..], or += with `accumulate`.
 * Along `dim`, `x` may be longer than `index`. */
rk_status rk_scatter(rk_tensor *result, int dim, const rk_tensor *index, const rk_tensor *x,
                     bool accumulate);

/* The same for whole slices, with one position for each, taken from `index` in row-major order. */
rk_status rk_gather_slices(rk_tensor *result, const rk_tensor *x, int dim, const rk_tensor *index);
rk_status rk_scatter_slices(rk_tensor *result, int dim, const rk_tensor *index, const rk_tensor *x,
                            bool accumulate);

#endif
