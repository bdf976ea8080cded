/* nn.JoinTable: the inputs end to end along one dimension. */
#include "layer/layer.h"
#include "ops/copy.h"

enum { DIM, SAMPLE_DIMS };

static rk_status find_dim(int *dim, const rk_call *call) {
    return rk_resolve_dim(dim, &call->input->shape, call->setting[DIM].integer,
                          call->setting[SAMPLE_DIMS].integer);
}

/* An input may differ from the first in dimensions of size 1, as a vector does from a column. */
static rk_status infer_shape(const rk_call *call, rk_shape *output) {
    int dim = 0;
    RK_TRY(find_dim(&dim, call));
    *output = call->input->shape;
    for (int i = 1; i < call->input_count; i++) {
        const rk_tensor *part = call->inputs[i];
        bool fits = part->ndim > dim;
        for (int d = 0; d < rk_max(part->ndim, output->ndim); d++)
            fits &= d == dim || (d < part->ndim ? part->size[d] : 1) ==
                                    (d < output->ndim ? output->size[d] : 1);
        if (!fits)
            return rk_fail(RK_ERROR_SHAPE,
                           "size mismatch: input 1 is %s and input %d is %s, but they must agree "
                           "outside dimension %d",
                           RK_SIZES(call->input), i + 1, RK_SIZES(part), dim + 1);
        if (__builtin_add_overflow(output->size[dim], part->size[dim], &output->size[dim]))
            return rk_fail_too_large(call);
    }
    return RK_OK;
}

/* Copies the inputs into the parts of `joined`, or, given `gradients`, its parts into them. */
static rk_status copy_parts(const rk_call *call, const rk_tensor *joined,
                            rk_tensor *const *gradients) {
    int dim = 0;
    RK_TRY(find_dim(&dim, call));
    for (int64_t i = 0, start = 0; i < call->input_count; i++) {
        rk_tensor part = rk_narrowed(joined, dim, start, call->inputs[i]->size[dim]);
        RK_TRY(gradients ? rk_copy(gradients[i], &part) : rk_copy(&part, call->inputs[i]));
        start += part.size[dim];
    }
    return RK_OK;
}

static rk_status join_output(const rk_call *call) {
    return copy_parts(call, call->output, NULL);
}

static rk_status join_grad_input(const rk_call *call) {
    return copy_parts(call, call->grad_output, call->grad_inputs);
}

static const rk_layer join = {
    .name = "JoinTable",
    .settings =
        {
            [DIM] = {"dimension", RK_SETTING_INTEGER, RK_REQUIRED},
            [SAMPLE_DIMS] = {"nInputDims", RK_SETTING_INTEGER},
        },
    .input_types = RK_INPUT_ANY,
    .takes_list = true,
    .traits = {.channels_last = RK_FORMAT_KEEPS, .bfloat16 = RK_FORMAT_KEEPS},
    .infer_shape = infer_shape,
    RK_METHODS(join),
};

RK_REGISTER_LAYERS(&join)
