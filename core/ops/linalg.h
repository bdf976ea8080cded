/* Linear algebra on Float and Double matrices, by LAPACK on copies in host memory.
 *
 * A result may be an operand, and is unchanged on failure. It is laid out column by column, unless
 * it is a view with gaps that has its shape already. A right-hand side `b` may be a vector, which
 * counts as one column. Letters are LAPACK's options: 'U' or 'L' for the upper or lower triangle,
 * 'N' or 'T' for as it is or transposed. */
#ifndef RK_OPS_LINALG_H
#define RK_OPS_LINALG_H

#include "tensor/tensor.h"

/* ---- Solving a x = b ---- */

rk_status rk_solve(rk_tensor *x, rk_tensor *lu, const rk_tensor *b, const rk_tensor *a);

/* `diagonal` is 'U' to take it as all ones, else 'N'. `copy` receives `a`. */
rk_status rk_solve_triangular(rk_tensor *x, rk_tensor *copy, const rk_tensor *b, const rk_tensor *a,
                              char triangle, char transpose, char diagonal);

/* In the least-squares or least-norm sense. */
rk_status rk_least_squares(rk_tensor *x, rk_tensor *qr, const rk_tensor *b, const rk_tensor *a);

rk_status rk_inverse(rk_tensor *result, const rk_tensor *a);

/* The same two from the Cholesky factor of a. */
rk_status rk_cholesky_solve(rk_tensor *x, const rk_tensor *b, const rk_tensor *factor,
                            char triangle);
rk_status rk_cholesky_inverse(rk_tensor *result, const rk_tensor *factor, char triangle);

/* ---- Factoring ---- */

rk_status rk_cholesky(rk_tensor *factor, const rk_tensor *a, char triangle);

/* For a semidefinite matrix. A negative tolerance asks for LAPACK's own. */
rk_status rk_pivoted_cholesky(rk_tensor *factor, rk_tensor *pivots, const rk_tensor *a,
                              char triangle, double tolerance);

/* `job` is 'V' for the vectors too, or 'N'. A general matrix has a row of the real and the
 * imaginary part for each value. */
rk_status rk_symmetric_eigen(rk_tensor *values, rk_tensor *vectors, const rk_tensor *a, char job,
                             char triangle);
rk_status rk_eigen(rk_tensor *values, rk_tensor *vectors, const rk_tensor *a, char job);

/* a = u diag(s) v'. `job` is 'S' for a column of u and v for each value, or 'A' for square ones. */
rk_status rk_svd(rk_tensor *u, rk_tensor *s, rk_tensor *v, const rk_tensor *a, char job);

/* The thin factors. */
rk_status rk_qr(rk_tensor *q, rk_tensor *r, const rk_tensor *a);

/* QR as Householder reflectors and their scales; the q that they stand for; and its product with
 * `c`, from the `side` 'L' or 'R'. */
rk_status rk_reflectors(rk_tensor *reflectors, rk_tensor *scales, const rk_tensor *a);
rk_status rk_reflectors_expand(rk_tensor *q, const rk_tensor *reflectors, const rk_tensor *scales);
rk_status rk_reflectors_apply(rk_tensor *result, const rk_tensor *reflectors,
                              const rk_tensor *scales, const rk_tensor *c, char side,
                              char transpose);

#endif
