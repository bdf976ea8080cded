/* nn.GatedLinearUnit: the first half of a dimension, times the sigmoid of the second half. */
#include "layer/layer.h"
#include "ops/map.h"

enum { DIM };

static rk_status infer_shape(const rk_call *call, rk_shape *output) {
    int dim = 0;
    *output = call->input->shape;
    RK_TRY(rk_resolve_dim(&dim, output, call->setting[DIM].integer, 0));
    if (output->size[dim] % 2 != 0)
        return rk_fail(RK_ERROR_SHAPE, "dimension %d of %s must be even", dim + 1,
                       RK_SIZES(output));
    output->size[dim] /= 2;
    return RK_OK;
}

static rk_tensor half(const rk_call *call, const rk_tensor *whole, int which) {
    int dim = 0;
    while (whole->size[dim] == call->output_shape.size[dim]) dim++;
    const int64_t length = call->output_shape.size[dim];
    return rk_narrowed(whole, dim, which * length, length);
}

static rk_status gated_output(const rk_call *call) {
    const rk_tensor value = half(call, call->input, 0), gate = half(call, call->input, 1);
    RK_TRY(rk_map(call->output, RK_EXPR(sigmoid, .x = &gate)));
    return rk_mul(call->output, call->output, &value);
}

static rk_status gated_grad_input(const rk_call *call) {
    const rk_tensor value = half(call, call->input, 0), gate = half(call, call->input, 1);
    rk_tensor grad_value = half(call, call->grad_input, 0);
    rk_tensor grad_gate = half(call, call->grad_input, 1);
    rk_tensor *opening = call->buffer[0];
    RK_TRY(rk_map(opening, RK_EXPR(sigmoid, .x = &gate)));
    RK_TRY(rk_mul(&grad_value, call->grad_output, opening));
    RK_TRY(rk_map(&grad_gate, RK_EXPR(sigmoid_grad, .u = opening, .v = call->grad_output)));
    return rk_mul(&grad_gate, &grad_gate, &value);
}

static const rk_layer gated = {
    .name = "GatedLinearUnit",
    .settings = {[DIM] = {"dim", RK_SETTING_INTEGER, -1}},
    .buffers = {{"_gate"}},
    .backward_reads = RK_READS_INPUT,
    .infer_shape = infer_shape,
    RK_METHODS(gated),
};

RK_REGISTER_LAYERS(&gated)
