/* Reductions along one dimension: nn.Sum, nn.Mean, nn.Max and nn.Min. */
#include "ops/reduce.h"
#include "layer/layer.h"
#include "ops/index.h"
#include "ops/launch.h"

enum { DIM, SAMPLE_DIMS, SQUEEZE, AVERAGE };
enum { INDICES };

/* Finds the dimension, and the input's shape with a size of 1 there. */
static rk_status reduced_shape(rk_shape *shape, int *dim, const rk_call *call) {
    *shape = call->input->shape;
    RK_TRY(
        rk_resolve_dim(dim, shape, call->setting[DIM].integer, call->setting[SAMPLE_DIMS].integer));
    shape->size[*dim] = 1;
    return RK_OK;
}

static rk_status infer_shape(const rk_call *call, rk_shape *output) {
    int dim = 0;
    RK_TRY(reduced_shape(output, &dim, call));
    if (call->setting[SQUEEZE].flag) *output = rk_shape_without(output, dim);
    return RK_OK;
}

/* Views the output or its gradient with the reduced dimension in place. */
static rk_status align(rk_tensor *view, int *dim, const rk_call *call, const rk_tensor *reduced) {
    rk_shape shape;
    RK_TRY(reduced_shape(&shape, dim, call));
    *view = reduced->ndim < shape.ndim ? rk_unsqueezed(reduced, *dim) : *reduced;
    return RK_OK;
}

static double factor(const rk_call *call, int dim) {
    return call->setting[AVERAGE].flag ? 1 / (double)call->input->size[dim] : 1;
}

static rk_status sum_output(const rk_call *call) {
    rk_tensor sums;
    int dim = 0;
    RK_TRY(align(&sums, &dim, call, call->output));
    return rk_sum_into(&sums, false, factor(call, dim), RK_EXPR(copy, .x = call->input));
}

static rk_status sum_grad_input(const rk_call *call) {
    rk_tensor gradient;
    int dim = 0;
    RK_TRY(align(&gradient, &dim, call, call->grad_output));
    gradient = rk_expanded(&gradient, &call->input->shape);
    return rk_scale(call->grad_input, &gradient, factor(call, dim));
}

static rk_status min_max_output(const rk_call *call) {
    rk_tensor values, *indices = call->buffer[INDICES];
    rk_line_args args = {.descending = call->layer->variant == RK_FOLD_MAX};
    RK_TRY(align(&values, &args.dim, call, call->output));
    RK_TRY(rk_own(indices, &values.shape));
    return rk_launch(rk_kernel_arg_reduce,
                     &(rk_task){values.dtype, {&values, indices}, {call->input}, &args});
}

static rk_status min_max_grad_input(const rk_call *call) {
    rk_tensor gradient;
    int dim = 0;
    RK_TRY(align(&gradient, &dim, call, call->grad_output));
    RK_TRY(rk_check_saved(call->buffer[INDICES], &gradient.shape));
    RK_TRY(rk_fill(call->grad_input, 0));
    return rk_scatter(call->grad_input, dim, call->buffer[INDICES], &gradient, false);
}

#define ALONG                                                                                      \
    [DIM] = {"dimension", RK_SETTING_INTEGER, 1},                                                  \
    [SAMPLE_DIMS] = {"nInputDims", RK_SETTING_INTEGER},                                            \
    [SQUEEZE] = {"squeeze", RK_SETTING_BOOLEAN, true}
#define SUM(average)                                                                               \
    .settings = {ALONG, [AVERAGE] = {"sizeAverage", RK_SETTING_BOOLEAN, average}},                 \
    .infer_shape = infer_shape, RK_METHODS(sum)
#define MIN_OR_MAX                                                                                 \
    .settings = {ALONG}, .buffers = {[INDICES] = {"_indices", RK_BUFFER_SAVED, RK_LONG}},          \
    .infer_shape = infer_shape, RK_METHODS(min_max)

static const rk_layer sum = {"Sum", SUM(false)};
static const rk_layer mean = {"Mean", SUM(true)};
static const rk_layer max = {"Max", RK_FOLD_MAX, MIN_OR_MAX};
static const rk_layer min = {"Min", RK_FOLD_MIN, MIN_OR_MAX};

RK_REGISTER_LAYERS(&sum, &mean, &max, &min)
