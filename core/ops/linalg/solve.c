/* Linear systems and inverses. */
#include "ops/linalg/lapack.h"
#include "ops/math/arrange.h"

static rk_status check_regular(int info) {
    if (info == 0) return RK_OK;
    return rk_fail(RK_ERROR_ARGUMENT, "the matrix is singular: pivot %d of its factor is 0", info);
}

static rk_status load_right_side(rk_array *side, const rk_tensor *b, const rk_tensor *a) {
    RK_TRY(rk_check_same_type(a, b));
    RK_TRY(rk_array_load(side, b));
    if (b->size[0] == a->size[0]) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "size mismatch: the matrix is %s but the right-hand side is %s",
                   RK_SIZES(a), RK_SIZES(b));
}

static rk_status solve_in_place(rk_array *matrix, rk_array *side) {
    RK_ARRAY(pivots);
    RK_TRY(rk_array_new(&pivots, RK_INT, matrix->rows, 1));
    int info = 0;
    RK_LAPACK(*matrix, gesv, &matrix->rows, &side->columns, RK_MATRIX(*matrix), pivots.data,
              RK_MATRIX(*side), &info);
    return check_regular(info);
}

static rk_status deliver_both(rk_tensor *x, const rk_array *side, rk_tensor *factors,
                              const rk_array *matrix) {
    RK_TRY(rk_deliver(x, &side->tensor));
    return rk_deliver(factors, &matrix->tensor);
}

rk_status rk_solve(rk_tensor *x, rk_tensor *lu, const rk_tensor *b, const rk_tensor *a) {
    RK_ARRAY(matrix);
    RK_ARRAY(side);
    RK_TRY(rk_array_load_square(&matrix, a));
    RK_TRY(load_right_side(&side, b, a));
    RK_TRY(solve_in_place(&matrix, &side));
    return deliver_both(x, &side, lu, &matrix);
}

rk_status rk_inverse(rk_tensor *result, const rk_tensor *a) {
    RK_ARRAY(matrix);
    RK_ARRAY(side);
    RK_TRY(rk_array_load_square(&matrix, a));
    RK_TRY(rk_array_new(&side, a->dtype, matrix.rows, matrix.rows));
    rk_tensor diagonal = rk_diagonal(&side.tensor, 0);
    RK_TRY(rk_fill(&diagonal, 1));
    RK_TRY(solve_in_place(&matrix, &side));
    return rk_deliver(result, &side.tensor);
}

rk_status rk_solve_triangular(rk_tensor *x, rk_tensor *copy, const rk_tensor *b, const rk_tensor *a,
                              char triangle, char transpose, char diagonal) {
    RK_ARRAY(matrix);
    RK_ARRAY(side);
    RK_TRY(rk_array_load_square(&matrix, a));
    RK_TRY(load_right_side(&side, b, a));
    int info = 0;
    RK_LAPACK(matrix, trtrs, &triangle, &transpose, &diagonal, &matrix.rows, &side.columns,
              RK_MATRIX(matrix), RK_MATRIX(side), &info, LETTER_LENGTH, LETTER_LENGTH,
              LETTER_LENGTH);
    RK_TRY(check_regular(info));
    return deliver_both(x, &side, copy, &matrix);
}

rk_status rk_least_squares(rk_tensor *x, rk_tensor *qr, const rk_tensor *b, const rk_tensor *a) {
    RK_ARRAY(matrix);
    RK_ARRAY(given);
    RK_ARRAY(side);
    RK_TRY(rk_array_load(&matrix, a));
    RK_TRY(load_right_side(&given, b, a));
    RK_TRY(rk_array_new(&side, a->dtype, rk_max(matrix.rows, matrix.columns), given.columns));
    rk_tensor top = rk_narrowed(&side.tensor, 0, 0, given.rows);
    RK_TRY(rk_copy(&top, &given.tensor));
    int info = 0;
    RK_LAPACK_WITH_WORK(matrix, gels, "N", &matrix.rows, &matrix.columns, &side.columns,
                        RK_MATRIX(matrix), RK_MATRIX(side), RK_WORK, &info, LETTER_LENGTH);
    RK_TRY(check_regular(info));
    side.tensor = rk_narrowed(&side.tensor, 0, 0, matrix.columns);
    return deliver_both(x, &side, qr, &matrix);
}

rk_status rk_cholesky_solve(rk_tensor *x, const rk_tensor *b, const rk_tensor *factor,
                            char triangle) {
    RK_ARRAY(matrix);
    RK_ARRAY(side);
    RK_TRY(rk_array_load_square(&matrix, factor));
    RK_TRY(load_right_side(&side, b, factor));
    int info = 0;
    RK_LAPACK(matrix, potrs, &triangle, &matrix.rows, &side.columns, RK_MATRIX(matrix),
              RK_MATRIX(side), &info, LETTER_LENGTH);
    return rk_deliver(x, &side.tensor);
}

rk_status rk_cholesky_inverse(rk_tensor *result, const rk_tensor *factor, char triangle) {
    RK_ARRAY(matrix);
    RK_TRY(rk_array_load_square(&matrix, factor));
    int info = 0;
    RK_LAPACK(matrix, potri, &triangle, &matrix.rows, RK_MATRIX(matrix), &info, LETTER_LENGTH);
    RK_TRY(check_regular(info));
    /* LAPACK fills one triangle of the symmetric inverse. */
    RK_SCRATCH rk_tensor mirror = rk_empty_like(&matrix.tensor);
    const rk_tensor transposed = rk_transposed(&matrix.tensor, 0, 1);
    RK_TRY(rk_triangle(&mirror, &transposed, triangle == 'U' ? -1 : 1, triangle != 'U'));
    RK_TRY(rk_array_keep_triangle(&matrix, triangle));
    RK_TRY(rk_add(&matrix.tensor, &matrix.tensor, 1, &mirror));
    return rk_deliver(result, &matrix.tensor);
}
