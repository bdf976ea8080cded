/* Matrix multiplication and other products, convolution and cross-correlation. */
#include "ops/broadcast.h"
#include "ops/matmul.h"
#include "torch/native/module.h"

#include <string.h>

static rk_status multiply(const rkl_args *args) {
    return rk_addmm(args->tensor[0],
                    &(rk_addmm_args){args->variant, args->tensor[1], args->tensor[2], 1});
}

static rk_status multiply_and_add(const rkl_args *args, double beta, double alpha) {
    rk_tensor *const *tensor = args->tensor;
    return rk_addmm(tensor[0],
                    &(rk_addmm_args){args->variant, tensor[2], tensor[3], alpha, tensor[1], beta});
}

static rk_status add_to_unscaled(const rkl_args *args) {
    return multiply_and_add(args, 1, args->number[0]);
}

static rk_status add_to_scaled(const rkl_args *args) {
    return multiply_and_add(args, args->number[0], args->number[1]);
}

static rk_status dot(const rkl_args *args) {
    double value = 0;
    RK_TRY(rk_dot(&value, args->tensor[0], args->tensor[1]));
    return rkl_return_number(args, value);
}

/* Two vectors give a number, as they do with `*`. */
static rk_status matmul(const rkl_args *args) {
    rk_tensor *result = args->tensor[0];
    const bool are_vectors = args->tensor[1]->ndim == 1 && args->tensor[2]->ndim == 1;
    RK_TRY(rk_broadcast_matmul(result, args->tensor[1], args->tensor[2]));
    if (!are_vectors) return RK_OK;
    double value = 0;
    RK_TRY(rk_storage_get(result->storage, result->offset, &value));
    return rkl_return_number(args, value);
}

static rk_status cross(const rkl_args *args) {
    const rk_tensor *a = args->tensor[1];
    int dim = args->dim[0];
    for (int d = 0; d < a->ndim && dim == RKL_NO_DIM; d++)
        if (a->size[d] == 3) dim = d;
    if (dim == RKL_NO_DIM)
        return rk_fail(RK_ERROR_SHAPE, "no dimension of %s has size 3", RK_SIZES(a));
    return rk_cross(args->tensor[0], a, args->tensor[2], dim);
}

static rk_status match(const rkl_args *args) {
    return rk_squared_distances(args->tensor[0], args->tensor[1], args->tensor[2], args->number[0]);
}

static rk_status slide(const rkl_args *args, bool convolve) {
    const char *mode = args->text[0];
    if (strcmp(mode, "V") != 0 && strcmp(mode, "F") != 0)
        return rk_fail(RK_ERROR_ARGUMENT, "the mode must be 'V' or 'F', not '%s'", mode);
    return rk_convolve(args->tensor[0], args->tensor[1], args->tensor[2],
                       (rk_convolve_args){args->variant, convolve, *mode == 'F'});
}

static rk_status convolve(const rkl_args *args) {
    return slide(args, true);
}

static rk_status correlate(const rkl_args *args) {
    return slide(args, false);
}

/* A lone number before the factors scales the product, so that form comes first. */
#define ADDING(name, kind)                                                                         \
    {name, "inout source number=1 tensor tensor", add_to_unscaled, kind}, {                        \
        name, "inout number source number=1 tensor tensor", add_to_scaled, kind                    \
    }

static const rkl_row rows[] = {
    {"mv", "inout tensor tensor", multiply, RK_MATRIX_VECTOR},
    {"mm", "inout tensor tensor", multiply, RK_MATRIX_MATRIX},
    {"ger", "inout tensor tensor", multiply, RK_OUTER},
    {"bmm", "inout tensor tensor", multiply, RK_BATCHED},
    ADDING("addmv", RK_MATRIX_VECTOR),
    ADDING("addmm", RK_MATRIX_MATRIX),
    ADDING("addr", RK_OUTER),
    ADDING("baddbmm", RK_BATCHED),
    ADDING("addbmm", RK_BATCHED_SUM),
    {"matmul", "out tensor tensor", matmul},
    {"dot", "tensor tensor", dot},
    {"cross", "out tensor tensor dim?", cross},
    {"match", "inout tensor tensor number=1", match},
    {"conv2", "out tensor tensor text=V", convolve, 2},
    {"conv3", "out tensor tensor text=V", convolve, 3},
    {"xcorr2", "out tensor tensor text=V", correlate, 2},
    {"xcorr3", "out tensor tensor text=V", correlate, 3},
};
TORCH_ROWS(rows)
