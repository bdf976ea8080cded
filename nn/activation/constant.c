/* nn.AddConstant and nn.MulConstant. After working in place they restore their input in backward,
 * since a caller may use it again. The output therefore moves on to a buffer: later modules read
 * it until their accGradParameters, which may come after that. */
#include "layer/layer.h"
#include "ops/map.h"

enum { CONSTANT, IN_PLACE };
enum { RESULT, OVERWRITTEN };

static bool multiplies(const rk_call *call) {
    return call->layer->variant == rk_op_scale;
}

static bool in_place(const rk_call *call) {
    const double constant = call->setting[CONSTANT].number;
    const bool reversible = isfinite(constant) && (constant != 0 || !multiplies(call));
    return call->setting[IN_PLACE].flag && reversible;
}

static rk_status constant_output(const rk_call *call) {
    const rk_op op = (rk_op)call->layer->variant;
    const double constant = call->setting[CONSTANT].number;
    rk_tensor *output = call->output, *overwritten = call->buffer[OVERWRITTEN];
    rk_tensor_clear(overwritten);
    /* First, so that a want of memory leaves the input as it was. */
    if (output->on_loan) RK_TRY(rk_tensor_resize(call->buffer[RESULT], &output->shape));
    RK_TRY(rk_map(output, &(rk_expr){op, .x = call->input, .a = constant}));
    if (!output->on_loan) return RK_OK;
    RK_TRY(rk_lend(overwritten, output));
    rk_tensor_keep(overwritten);
    RK_TRY(rk_copy(call->buffer[RESULT], output));
    return rk_lend(output, call->buffer[RESULT]);
}

static rk_status constant_grad_input(const rk_call *call) {
    const double constant = call->setting[CONSTANT].number;
    RK_TRY(rk_scale(call->grad_input, call->grad_output, multiplies(call) ? constant : 1));
    rk_tensor *input = call->buffer[OVERWRITTEN];
    if (!input->on_loan || !rk_tensor_is_kept(input)) return RK_OK;
    RK_TRY(rk_map(input, multiplies(call) ? RK_EXPR(cdiv, .x = input, .number = constant)
                                          : RK_EXPR(shift, .x = input, .a = -constant)));
    rk_tensor_clear(input);
    return RK_OK;
}

#define FAMILY                                                                                     \
    .settings = {[CONSTANT] = {"constant_scalar", RK_SETTING_NUMBER, RK_REQUIRED},                 \
                 [IN_PLACE] = {"inplace", RK_SETTING_BOOLEAN}},                                    \
    .buffers = {[RESULT] = {"_output"}, [OVERWRITTEN] = {"_input"}},                               \
    .traits = {.channels_last = RK_FORMAT_KEEPS_AS_ROWS, .bfloat16 = RK_FORMAT_KEEPS},             \
    .infer_shape = rk_shape_like_input, .in_place = in_place, RK_METHODS(constant)

static const rk_layer add_constant = {"AddConstant", rk_op_shift, FAMILY};
static const rk_layer mul_constant = {"MulConstant", rk_op_scale, FAMILY};

RK_REGISTER_LAYERS(&add_constant, &mul_constant)
