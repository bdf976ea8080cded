/* Factorisations: Cholesky, eigenvalues, singular values and QR. */
#include "ops/linalg/lapack.h"
#include "ops/math/arrange.h"

rk_status rk_cholesky(rk_tensor *factor, const rk_tensor *a, char triangle) {
    RK_ARRAY(matrix);
    RK_TRY(rk_array_load_square(&matrix, a));
    int info = 0;
    RK_LAPACK(matrix, potrf, &triangle, &matrix.rows, RK_MATRIX(matrix), &info, LETTER_LENGTH);
    if (info != 0)
        return rk_fail(RK_ERROR_ARGUMENT,
                       "the matrix is not positive definite, from its leading minor of order %d",
                       info);
    RK_TRY(rk_array_keep_triangle(&matrix, triangle));
    return rk_deliver(factor, &matrix.tensor);
}

rk_status rk_pivoted_cholesky(rk_tensor *factor, rk_tensor *pivots, const rk_tensor *a,
                              char triangle, double tolerance) {
    RK_ARRAY(matrix);
    RK_ARRAY(order);
    RK_ARRAY(work);
    RK_TRY(rk_array_load_square(&matrix, a));
    RK_TRY(rk_array_keep_triangle(&matrix, triangle));
    RK_TRY(rk_array_check_finite(&matrix));
    RK_TRY(rk_array_new(&order, RK_INT, matrix.rows, 1));
    RK_TRY(rk_array_new(&work, a->dtype, matrix.rows, 2));
    max_align_t least;
    rk_element_store(&least, a->dtype, tolerance);
    int rank = 0, info = 0;
    RK_LAPACK(matrix, pstrf, &triangle, &matrix.rows, RK_MATRIX(matrix), order.data, &rank, &least,
              work.data, &info, LETTER_LENGTH);
    if (rank < matrix.rows) {
        /* Past the rank, LAPACK leaves unfinished values. */
        rk_tensor rest = rk_narrowed(&matrix.tensor, triangle != 'U', rank, matrix.rows - rank);
        RK_TRY(rk_fill(&rest, 0));
    }
    RK_TRY(rk_deliver(factor, &matrix.tensor));
    return rk_deliver_vector(pivots, &order);
}

static rk_status check_converged(int info) {
    return info == 0 ? RK_OK : rk_fail(RK_ERROR_ARGUMENT, "the iteration did not converge");
}

rk_status rk_symmetric_eigen(rk_tensor *values, rk_tensor *vectors, const rk_tensor *a, char job,
                             char triangle) {
    RK_ARRAY(matrix);
    RK_ARRAY(found);
    RK_TRY(rk_array_load_square(&matrix, a));
    RK_TRY(rk_array_keep_triangle(&matrix, triangle));
    RK_TRY(rk_array_check_finite(&matrix));
    RK_TRY(rk_array_new(&found, a->dtype, matrix.rows, 1));
    int info = 0;
    RK_LAPACK_WITH_WORK(matrix, syev, &job, &triangle, &matrix.rows, RK_MATRIX(matrix), found.data,
                        RK_WORK, &info, LETTER_LENGTH, LETTER_LENGTH);
    RK_TRY(check_converged(info));
    RK_TRY(rk_deliver_vector(values, &found));
    return rk_deliver(vectors, &matrix.tensor);
}

rk_status rk_eigen(rk_tensor *values, rk_tensor *vectors, const rk_tensor *a, char job) {
    RK_ARRAY(matrix);
    RK_ARRAY(found);
    RK_ARRAY(right);
    RK_TRY(rk_array_load_square(&matrix, a));
    RK_TRY(rk_array_check_finite(&matrix));
    RK_TRY(rk_array_new(&found, a->dtype, matrix.rows, 2));
    RK_TRY(rk_array_new(&right, a->dtype, matrix.rows, job == 'V' ? matrix.rows : 1));
    const rk_tensor imaginary = rk_selected(&found.tensor, 1, 1);
    int info = 0;
    RK_LAPACK_WITH_WORK(matrix, geev, "N", &job, &matrix.rows, RK_MATRIX(matrix), found.data,
                        rk_data(&imaginary), NULL, &matrix.rows, RK_MATRIX(right), RK_WORK, &info,
                        LETTER_LENGTH, LETTER_LENGTH);
    RK_TRY(check_converged(info));
    RK_TRY(rk_assign(values, &found.tensor));
    return job == 'V' ? rk_deliver(vectors, &right.tensor) : RK_OK;
}

rk_status rk_svd(rk_tensor *u, rk_tensor *s, rk_tensor *v, const rk_tensor *a, char job) {
    RK_ARRAY(matrix);
    RK_ARRAY(left);
    RK_ARRAY(found);
    RK_ARRAY(right);
    RK_TRY(rk_array_load(&matrix, a));
    RK_TRY(rk_array_check_finite(&matrix));
    const int rows = matrix.rows, columns = matrix.columns, count = (int)rk_min(rows, columns);
    RK_TRY(rk_array_new(&left, a->dtype, rows, job == 'A' ? rows : count));
    RK_TRY(rk_array_new(&found, a->dtype, count, 1));
    RK_TRY(rk_array_new(&right, a->dtype, job == 'A' ? columns : count, columns));
    int info = 0;
    RK_LAPACK_WITH_WORK(matrix, gesvd, &job, &job, &rows, &columns, RK_MATRIX(matrix), found.data,
                        RK_MATRIX(left), RK_MATRIX(right), RK_WORK, &info, LETTER_LENGTH,
                        LETTER_LENGTH);
    RK_TRY(check_converged(info));
    RK_TRY(rk_deliver(u, &left.tensor));
    RK_TRY(rk_deliver_vector(s, &found));
    const rk_tensor transposed = rk_transposed(&right.tensor, 0, 1);
    return rk_assign(v, &transposed);
}

static rk_status reflect(rk_array *matrix, rk_array *scales, const rk_tensor *a) {
    RK_TRY(rk_array_load(matrix, a));
    RK_TRY(rk_array_new(scales, a->dtype, rk_min(matrix->rows, matrix->columns), 1));
    int info = 0;
    RK_LAPACK_WITH_WORK(*matrix, geqrf, &matrix->rows, &matrix->columns, RK_MATRIX(*matrix),
                        scales->data, RK_WORK, &info);
    return RK_OK;
}

/* Turns the first columns, one for each scale, into those of q. */
static rk_status expand(rk_array *matrix, const rk_array *scales) {
    int info = 0;
    RK_LAPACK_WITH_WORK(*matrix, orgqr, &matrix->rows, &scales->rows, &scales->rows,
                        RK_MATRIX(*matrix), scales->data, RK_WORK, &info);
    return RK_OK;
}

rk_status rk_qr(rk_tensor *q, rk_tensor *r, const rk_tensor *a) {
    RK_ARRAY(matrix);
    RK_ARRAY(scales);
    RK_TRY(reflect(&matrix, &scales, a));
    RK_SCRATCH rk_tensor upper = rk_empty_like(&matrix.tensor);
    const rk_tensor top = rk_narrowed(&matrix.tensor, 0, 0, scales.rows);
    RK_TRY(rk_triangle(&upper, &top, 0, true));
    RK_TRY(expand(&matrix, &scales));
    const rk_tensor left = rk_narrowed(&matrix.tensor, 1, 0, scales.rows);
    RK_TRY(rk_deliver(q, &left));
    return rk_assign(r, &upper);
}

rk_status rk_reflectors(rk_tensor *reflectors, rk_tensor *scales, const rk_tensor *a) {
    RK_ARRAY(matrix);
    RK_ARRAY(found);
    RK_TRY(reflect(&matrix, &found, a));
    RK_TRY(rk_deliver(reflectors, &matrix.tensor));
    return rk_deliver_vector(scales, &found);
}

static rk_status load_reflectors(rk_array *matrix, rk_array *factors, const rk_tensor *reflectors,
                                 const rk_tensor *scales) {
    RK_TRY(rk_check_same_type(reflectors, scales));
    RK_TRY(rk_array_load(matrix, reflectors));
    RK_TRY(rk_array_load(factors, scales));
    if (factors->columns == 1 && factors->rows <= rk_min(matrix->rows, matrix->columns))
        return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "scales of size %s do not fit reflectors of size %s",
                   RK_SIZES(scales), RK_SIZES(reflectors));
}

rk_status rk_reflectors_expand(rk_tensor *q, const rk_tensor *reflectors, const rk_tensor *scales) {
    RK_ARRAY(matrix);
    RK_ARRAY(factors);
    RK_TRY(load_reflectors(&matrix, &factors, reflectors, scales));
    RK_TRY(expand(&matrix, &factors));
    return rk_deliver(q, &matrix.tensor);
}

rk_status rk_reflectors_apply(rk_tensor *result, const rk_tensor *reflectors,
                              const rk_tensor *scales, const rk_tensor *c, char side,
                              char transpose) {
    RK_ARRAY(matrix);
    RK_ARRAY(factors);
    RK_ARRAY(product);
    RK_TRY(rk_check_same_type(reflectors, c));
    RK_TRY(load_reflectors(&matrix, &factors, reflectors, scales));
    RK_TRY(rk_array_load(&product, c));
    if (matrix.rows != (side == 'L' ? product.rows : product.columns))
        return rk_fail(RK_ERROR_SHAPE, "size mismatch: cannot multiply %s by a q of order %d",
                       RK_SIZES(c), matrix.rows);
    int info = 0;
    RK_LAPACK_WITH_WORK(matrix, ormqr, &side, &transpose, &product.rows, &product.columns,
                        &factors.rows, RK_MATRIX(matrix), factors.data, RK_MATRIX(product), RK_WORK,
                        &info, LETTER_LENGTH, LETTER_LENGTH);
    return rk_deliver(result, &product.tensor);
}
