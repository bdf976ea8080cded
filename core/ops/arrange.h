/* Making tensors from sequences of numbers, and from the parts of other tensors. Each result is
 * resized, and may be an operand. */
#ifndef RK_OPS_ARRANGE_H
#define RK_OPS_ARRANGE_H

#include "tensor/tensor.h"

/* `count` numbers from `first`, `step` apart. A result that has that many keeps its shape. */
rk_status rk_arange(rk_tensor *result, double first, double step, int64_t count);

/* Joins tensors along `dim`. Empty ones are skipped, and the others count as having further
 * dimensions of size 1 where they need them. */
rk_status rk_cat(rk_tensor *result, const rk_tensor *const *parts, int64_t count, int dim);

/* Tiles `x` so many times in each dimension. Further counts at the front add dimensions. */
rk_status rk_repeat(rk_tensor *result, const rk_tensor *x, const rk_shape *times);

/* A borrowed view of the diagonal that lies `above` the main one, which may be empty. */
rk_tensor rk_diagonal(const rk_tensor *matrix, int64_t above);

/* Of a matrix, that diagonal; of a vector, the square matrix with it there and zeros elsewhere. */
rk_status rk_diag(rk_tensor *result, const rk_tensor *x, int64_t above);

/* Keeps that diagonal and what lies over it (`upper`) or under it, and makes the rest 0. */
rk_status rk_triangle(rk_tensor *result, const rk_tensor *matrix, int64_t above, bool upper);

/* Fails unless `x` has `ndim` dimensions. `role` is how the message calls it. */
rk_status rk_check_ndim(const rk_tensor *x, int ndim, const char *role);

#endif
