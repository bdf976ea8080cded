/* What a compiled nn.Bottle puts around its module. Bottle merges the leading dimensions of its
 * input, so that nInputDim remain. Unbottle takes the module's output and that same input, of which
 * it reads only the sizes, and gives the output those leading dimensions. */
#include "layer/layer.h"
#include "ops/copy.h"

#include <inttypes.h>

enum { INPUT_DIMS, OUTPUT_DIMS };

/* How many dimensions become one. */
static int merged_dims(const rk_call *call, const rk_tensor *input) {
    return (int)rk_max(input->ndim - call->setting[INPUT_DIMS].integer, 0) + 1;
}

static void append_sizes(rk_shape *shape, const rk_tensor *from, int first, int end) {
    for (int d = first; d < end; d++) shape->size[shape->ndim++] = from->size[d];
}

static rk_status bottle_shape(const rk_call *call, rk_shape *output) {
    const int merged = merged_dims(call, call->input);
    *output = *RK_SHAPE(rk_shape_product(&call->input->shape, 0, merged));
    append_sizes(output, call->input, merged, call->input->ndim);
    return RK_OK;
}

static rk_status unbottle_shape(const rk_call *call, rk_shape *output) {
    if (call->input_count != 2)
        return rk_fail(RK_ERROR_ARGUMENT, "expected 2 inputs, got %d", call->input_count);
    const rk_tensor *result = call->input, *original = call->inputs[1];
    const int merged = merged_dims(call, original);
    if (merged == 1) return rk_shape_like_input(call, output);
    const int64_t dims = call->setting[OUTPUT_DIMS].integer;
    const int64_t rows = rk_shape_product(&original->shape, 0, merged);
    if (result->ndim != dims || result->size[0] != rows)
        return rk_fail(RK_ERROR_SHAPE,
                       "expected an output of %" PRId64 " dimensions and %" PRId64 " rows, got %s",
                       dims, rows, RK_SIZES(result));
    RK_TRY(rk_shape_check_rank(merged + result->ndim - 1));
    output->ndim = 0;
    append_sizes(output, original, 0, merged);
    append_sizes(output, result, 1, result->ndim);
    return RK_OK;
}

static rk_status copy_output(const rk_call *call) {
    return rk_copy(call->output, call->input);
}

static rk_status copy_grad_input(const rk_call *call) {
    if (call->input_count > 1) RK_TRY(rk_fill(call->grad_inputs[1], 0));
    return rk_copy(call->grad_input, call->grad_output);
}

#define FAMILY(rule)                                                                               \
    .settings = {[INPUT_DIMS] = {"nInputDim", RK_SETTING_POSITIVE, 2},                             \
                 [OUTPUT_DIMS] = {"nOutputDim", RK_SETTING_POSITIVE, 2}},                          \
    .is_private = true, .traits.only_reshapes = true, .infer_shape = rule, RK_METHODS(copy)

static const rk_layer bottle = {"Bottle", .input_types = RK_INPUT_ANY, FAMILY(bottle_shape)};
static const rk_layer unbottle = {"Unbottle", .input_types = RK_INPUT_INDICES, .takes_list = true,
                                  FAMILY(unbottle_shape)};

RK_REGISTER_LAYERS(&bottle, &unbottle)
