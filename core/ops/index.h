/* Moving elements and slices by index. An index may have any element type and lie on the host;
 * its values count from 1. On an index out of range the CPU changes nothing. */
#ifndef RK_OPS_INDEX_H
#define RK_OPS_INDEX_H

#include "ops/copy.h"
#include "tensor/tensor.h"

/* result[.., i, ..] = x[.., index[.., i, ..], ..], where `result` is resized like `index`. */
rk_status rk_gather(rk_tensor *result, const rk_tensor *x, int dim, const rk_tensor *index);

/* result[.., index[.., i, ..], ..] = x[.., i, ..], or += with `accumulate`.
 * Along `dim`, `x` may be longer than `index`. */
rk_status rk_scatter(rk_tensor *result, int dim, const rk_tensor *index, const rk_tensor *x,
                     bool accumulate);

/* The same for whole slices, with one index for each, taken from `index` in row-major order. */
rk_status rk_gather_slices(rk_tensor *result, const rk_tensor *x, int dim, const rk_tensor *index);
rk_status rk_scatter_slices(rk_tensor *result, int dim, const rk_tensor *index, const rk_tensor *x,
                            bool accumulate);

/* ---- Masks ---- */

/* Choosing elements by a mask. A mask has as many elements as the tensor, with which they pair up
 * in row-major order, and chooses where it is not 0. It may have any type and lie on the host. */

/* Makes `result` a vector of the chosen elements. */
rk_status rk_masked_select(rk_tensor *result, const rk_tensor *x, const rk_tensor *mask);

rk_status rk_masked_fill(rk_tensor *x, const rk_tensor *mask, double value);

/* Replaces the chosen elements with the first of `values`. */
rk_status rk_masked_copy(rk_tensor *x, const rk_tensor *mask, const rk_tensor *values);

/* Gives `result` a row for each element that is not 0, with its index in each dimension. */
rk_status rk_nonzero(rk_tensor *result, const rk_tensor *x);

#endif
