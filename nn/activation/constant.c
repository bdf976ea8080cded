/* nn.AddConstant and nn.MulConstant. After working in place they restore their input in backward,
 * since the module before may read it then. */
#include "layer/layer.h"
#include "ops/map.h"

enum { CONSTANT, IN_PLACE };
enum { SPARE };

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
    return rk_map(call->output,
                  &(rk_expr){op, .x = call->input, .a = call->setting[CONSTANT].number});
}

/* The output moves out first: accGradParameters of the next module may still be to come. */
static rk_status restore_input(const rk_call *call) {
    const double constant = call->setting[CONSTANT].number;
    RK_SCRATCH rk_tensor input = rk_empty_like(call->input); /* which may be the output itself */
    RK_TRY(rk_tensor_set(&input, call->input));
    RK_TRY(rk_assign(call->buffer[SPARE], call->output));
    RK_TRY(rk_lend(call->output, call->buffer[SPARE]));
    return rk_map(&input, multiplies(call) ? RK_EXPR(cdiv, .x = &input, .number = constant)
                                           : RK_EXPR(shift, .x = &input, .a = -constant));
}

static rk_status constant_grad_input(const rk_call *call) {
    if (multiplies(call))
        RK_TRY(rk_scale(call->grad_input, call->grad_output, call->setting[CONSTANT].number));
    else
        RK_TRY(rk_copy(call->grad_input, call->grad_output));
    const bool overwrote = call->output->on_loan && rk_same_view(call->output, call->input);
    return overwrote && in_place(call) ? restore_input(call) : RK_OK;
}

#define FAMILY                                                                                     \
    .settings = {[CONSTANT] = {"constant_scalar", RK_SETTING_NUMBER, RK_REQUIRED},                 \
                 [IN_PLACE] = {"inplace", RK_SETTING_BOOLEAN}},                                    \
    .buffers = {[SPARE] = {"_output"}}, .infer_shape = rk_shape_like_input, .in_place = in_place,  \
    RK_METHODS(constant)

static const rk_layer add_constant = {"AddConstant", rk_op_shift, FAMILY};
static const rk_layer mul_constant = {"MulConstant", rk_op_scale, FAMILY};

RK_REGISTER_LAYERS(&add_constant, &mul_constant)
