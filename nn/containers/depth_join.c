/* What a compiled nn.DepthConcat ends with: the inputs end to end along one dimension, and centred
 * in zeros along the others. */
#include "layer/layer.h"
#include "ops/copy.h"

enum { DIM };

static rk_status find_dim(int *dim, const rk_call *call) {
    return rk_resolve_dim(dim, &call->input->shape, call->setting[DIM].integer, 0);
}

static rk_status infer_shape(const rk_call *call, rk_shape *output) {
    int dim = 0;
    RK_TRY(find_dim(&dim, call));
    *output = call->input->shape;
    for (int i = 1; i < call->input_count; i++) {
        const rk_tensor *part = call->inputs[i];
        if (part->ndim != output->ndim)
            return rk_fail(
                RK_ERROR_SHAPE,
                "input 1 is %s and input %d is %s, but they must have as many dimensions",
                RK_SIZES(call->input), i + 1, RK_SIZES(part));
        for (int d = 0; d < part->ndim; d++)
            if (d != dim) output->size[d] = rk_max(output->size[d], part->size[d]);
        if (__builtin_add_overflow(output->size[dim], part->size[dim], &output->size[dim]))
            return rk_fail(RK_ERROR_SHAPE, "the inputs are too large to join");
    }
    return RK_OK;
}

static rk_tensor window_for(const rk_tensor *part, rk_tensor joined, int dim, int64_t start) {
    for (int d = 0; d < part->ndim; d++) {
        const int64_t margin = (joined.size[d] - part->size[d]) / 2;
        joined = rk_narrowed(&joined, d, d == dim ? start : margin, part->size[d]);
    }
    return joined;
}

static rk_status exchange(const rk_call *call, bool backward) {
    int dim = 0;
    int64_t start = 0;
    RK_TRY(find_dim(&dim, call));
    for (int i = 0; i < call->input_count; i++) {
        const rk_tensor *input = call->inputs[i];
        rk_tensor window =
            window_for(input, backward ? *call->grad_output : *call->output, dim, start);
        RK_TRY(backward ? rk_copy(call->grad_inputs[i], &window) : rk_copy(&window, input));
        start += input->size[dim];
    }
    return RK_OK;
}

static rk_status centred_output(const rk_call *call) {
    RK_TRY(rk_fill(call->output, 0));
    return exchange(call, false);
}

static rk_status centred_grad_input(const rk_call *call) {
    return exchange(call, true);
}

static const rk_layer depth_join = {
    .name = "DepthJoin",
    .is_private = true,
    .settings = {[DIM] = {"dimension", RK_SETTING_INTEGER, RK_REQUIRED}},
    .input_types = RK_INPUT_ANY,
    .takes_list = true,
    .infer_shape = infer_shape,
    RK_METHODS(centred),
};

RK_REGISTER_LAYERS(&depth_join)
