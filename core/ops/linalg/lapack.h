/* LAPACK through its Fortran symbols, which every build of OpenBLAS has, and arrays to hand it. */
#ifndef RK_OPS_LINALG_LAPACK_H
#define RK_OPS_LINALG_LAPACK_H

#include "ops/copy.h"
#include "ops/linalg/linalg.h"

/* Fortran takes every argument by address, and after them the length of each letter. */
#define LETTER_LENGTH ((size_t)1)
#define ROUTINE(name, ...) void s##name##_(__VA_ARGS__), d##name##_(__VA_ARGS__)
#define LETTER const char *
#define SIZE const int *
#define ARRAY void *
#define MATRIX ARRAY, SIZE
#define WORK ARRAY, SIZE
#define INFO int *
ROUTINE(gesv, SIZE, SIZE, MATRIX, ARRAY, MATRIX, INFO);
ROUTINE(trtrs, LETTER, LETTER, LETTER, SIZE, SIZE, MATRIX, MATRIX, INFO, size_t, size_t, size_t);
ROUTINE(gels, LETTER, SIZE, SIZE, SIZE, MATRIX, MATRIX, WORK, INFO, size_t);
ROUTINE(potrf, LETTER, SIZE, MATRIX, INFO, size_t);
ROUTINE(potrs, LETTER, SIZE, SIZE, MATRIX, MATRIX, INFO, size_t);
ROUTINE(potri, LETTER, SIZE, MATRIX, INFO, size_t);
ROUTINE(pstrf, LETTER, SIZE, MATRIX, ARRAY, int *, ARRAY, ARRAY, INFO, size_t);
ROUTINE(syev, LETTER, LETTER, SIZE, MATRIX, ARRAY, WORK, INFO, size_t, size_t);
ROUTINE(geev, LETTER, LETTER, SIZE, MATRIX, ARRAY, ARRAY, MATRIX, MATRIX, WORK, INFO, size_t,
        size_t);
ROUTINE(gesvd, LETTER, LETTER, SIZE, SIZE, MATRIX, ARRAY, MATRIX, MATRIX, WORK, INFO, size_t,
        size_t);
ROUTINE(geqrf, SIZE, SIZE, MATRIX, ARRAY, WORK, INFO);
ROUTINE(orgqr, SIZE, SIZE, SIZE, MATRIX, ARRAY, WORK, INFO);
ROUTINE(ormqr, LETTER, LETTER, SIZE, SIZE, SIZE, MATRIX, ARRAY, MATRIX, WORK, INFO, size_t, size_t);
#undef LETTER
#undef SIZE
#undef ARRAY
#undef MATRIX
#undef WORK
#undef INFO

/* A matrix on the host, column by column. */
typedef struct rk_array {
    rk_tensor tensor;
    int rows, columns;
    void *data;
} rk_array;

/* Declares an array, which is freed at the end of the scope. */
#define RK_ARRAY(name) __attribute__((cleanup(rk_array_clear))) rk_array name = {.data = NULL}

/* An array and its leading dimension, as two arguments. */
#define RK_MATRIX(array) (array).data, &(array).rows

/* Calls the routine for the element type of `array`. */
#define RK_LAPACK(array, name, ...)                                                                \
    ((array).tensor.dtype == RK_FLOAT ? s##name##_ : d##name##_)(__VA_ARGS__)

/* The same for a routine with RK_WORK among its arguments. The first call asks for the size. */
#define RK_WORK work.data, &work.rows
#define RK_LAPACK_WITH_WORK(array, name, ...)                                                      \
    do {                                                                                           \
        RK_ARRAY(work);                                                                            \
        RK_TRY(rk_array_new(&work, (array).tensor.dtype, 1, 1));                                   \
        work.rows = -1;                                                                            \
        RK_LAPACK(array, name, __VA_ARGS__);                                                       \
        const double wanted = rk_element_load(work.data, work.tensor.dtype);                       \
        /* A float may have rounded the size down. */                                              \
        RK_TRY(rk_array_new(&work, work.tensor.dtype, rk_truncate(wanted * 1.001) + 1, 1));        \
        RK_LAPACK(array, name, __VA_ARGS__);                                                       \
    } while (0)

static inline void rk_array_clear(rk_array *array) {
    rk_tensor_clear(&array->tensor);
}

/* Makes it all zeros. */
rk_status rk_array_new(rk_array *array, rk_dtype dtype, int64_t rows, int64_t columns);

/* Makes it a copy of a matrix, or of a vector as one column. */
rk_status rk_array_load(rk_array *array, const rk_tensor *x);
rk_status rk_array_load_square(rk_array *array, const rk_tensor *x);

/* Fails on NaN and infinity, on which LAPACK's iterations may never end. */
rk_status rk_array_check_finite(const rk_array *array);

/* Makes 0 what lies outside the triangle 'U' or 'L'. */
rk_status rk_array_keep_triangle(rk_array *array, char triangle);

/* Copies a matrix, or the first column of an array as a vector, to a result. */
rk_status rk_deliver(rk_tensor *result, const rk_tensor *matrix);
rk_status rk_deliver_vector(rk_tensor *result, const rk_array *array);

#endif
