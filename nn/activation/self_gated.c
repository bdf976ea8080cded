/* GELU and SiLU: the input times a smooth step of itself. */
#include "layer/layer.h"
#include "ops/map.h"

enum { APPROXIMATE };

static rk_expr formula(const rk_call *call) {
    const double root = M_2_SQRTPI * M_SQRT1_2; /* of 2 / pi */
    if (call->layer->variant == rk_op_silu) return *RK_EXPR(silu, .x = call->input);
    if (call->setting[APPROXIMATE].flag)
        return *RK_EXPR(gelu_tanh, .x = call->input, .a = 2 * root, .b = 2 * root * 0.044715);
    return *RK_EXPR(gelu, .x = call->input, .a = M_SQRT1_2, .b = root / 2);
}

static rk_status self_gated_output(const rk_call *call) {
    const rk_expr expr = formula(call);
    return rk_map(call->output, &expr);
}

static rk_status self_gated_grad_input(const rk_call *call) {
    rk_expr expr = formula(call);
    expr.op = rk_op_gradient(expr.op);
    expr.v = call->grad_output;
    return rk_map(call->grad_input, &expr);
}

#define SELF_GATED                                                                                 \
    .backward_reads = RK_READS_INPUT, .infer_shape = rk_shape_like_input, RK_METHODS(self_gated)

static const rk_layer gelu = {
    "GELU", rk_op_gelu, {{"approximate", RK_SETTING_BOOLEAN}}, SELF_GATED};
static const rk_layer silu = {"SiLU", rk_op_silu, SELF_GATED};

RK_REGISTER_LAYERS(&gelu, &silu)
