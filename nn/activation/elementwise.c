/* The activations that are one unary op. A layer's variant is that op, and its numbers are the op's
 * settings a and b. One that can work in place has "inplace" as its last setting. */
#include "layer/layer.h"
#include "ops/map.h"

enum { A, B };

static double number(const rk_call *call, int i) {
    const rk_setting *setting = &call->layer->settings[i];
    return setting->field && setting->kind == RK_SETTING_NUMBER ? call->setting[i].number : 0;
}

static rk_formula formula(const rk_call *call) {
    return (rk_formula){(rk_op)call->layer->variant, number(call, A), number(call, B)};
}

static rk_formula gelu_formula(const rk_call *call) {
    const double root = M_2_SQRTPI * M_SQRT1_2; /* of 2 / pi */
    const bool approximate = call->setting[0].flag;
    return approximate ? (rk_formula){rk_op_gelu_tanh, 2 * root, 2 * root * 0.044715}
                       : (rk_formula){rk_op_gelu, M_SQRT1_2, root / 2};
}

static rk_expr expression(const rk_call *call) {
    const rk_formula chosen = call->layer->traits.formula(call);
    return (rk_expr){.op = chosen.op, .x = call->input, .a = chosen.a, .b = chosen.b};
}

static rk_status update_output(const rk_call *call) {
    const rk_expr expr = expression(call);
    return rk_map(call->output, &expr);
}

static rk_status update_grad_input(const rk_call *call) {
    rk_expr expr = expression(call);
    expr.op = rk_op_gradient(expr.op);
    expr.x = call->layer->backward_reads & RK_READS_INPUT ? call->input : NULL;
    expr.u = call->layer->backward_reads & RK_READS_OUTPUT ? call->output : NULL;
    expr.v = call->grad_output;
    return rk_map(call->grad_input, &expr);
}

/* A layer may work in place if its derivative is the same at the output as at the input. */

static bool threshold_in_place(const rk_call *call) {
    return call->setting[B + 1].flag && number(call, B) <= number(call, A);
}

static bool clip_in_place(const rk_call *call) {
    return call->setting[B + 1].flag;
}

static bool leak_in_place(const rk_call *call) {
    return call->setting[A + 1].flag && number(call, A) >= 0;
}

/* clang-format off */
#define NUMBER(field, fallback) {field, RK_SETTING_NUMBER, fallback}
#define IN_PLACE {"inplace", RK_SETTING_BOOLEAN}
/* clang-format on */

#define RK_LAYER(name, op) {#name, rk_op_##op},
#define RK_UNARY(...)
#define RK_BINARY(...)
#define RK_TERNARY(...)

static rk_layer layers[] = {
#include "kernel/rows/activations.def"
    {"Abs", rk_op_abs},
    {"Exp", rk_op_exp},
    {"Log", rk_op_log},
    {"Square", rk_op_square},
    {"Tanh", rk_op_tanh},
    {"Sigmoid", rk_op_sigmoid},
    {"Sin", rk_op_sin},
    {"Cos", rk_op_cos},
    {"Tan", rk_op_tan},
    {"Asin", rk_op_asin},
    {"Acos", rk_op_acos},
    {"Atan", rk_op_atan},
    {"Sinh", rk_op_sinh},
    {"Cosh", rk_op_cosh},
    {"Erf", rk_op_erf},
    {"Reciprocal", rk_op_cinv},
    {"Sign", rk_op_sign},
    {"Floor", rk_op_floor},
    {"Ceil", rk_op_ceil},
    {"Trunc", rk_op_trunc},
    {"GELU", rk_op_gelu, {{"approximate", RK_SETTING_BOOLEAN}}, .traits.formula = gelu_formula},
    {"Sqrt", rk_op_shifted_sqrt, {NUMBER("eps", 0)}},
    {"Power", rk_op_raise, {NUMBER("pow", RK_REQUIRED)}},
    {"HardShrink", rk_op_hard_shrink, {NUMBER("lambda", 0.5)}},
    {"SoftShrink", rk_op_soft_shrink, {NUMBER("lambda", 0.5)}},
    {"SoftPlus", rk_op_soft_plus, {NUMBER("beta", 1), NUMBER("threshold", 20)}},
    {"Threshold",
     rk_op_threshold,
     {NUMBER("threshold", 1e-6), NUMBER("val", 0), IN_PLACE},
     .in_place = threshold_in_place},
    {"ReLU",
     rk_op_threshold,
     {NUMBER("threshold", 0), NUMBER("val", 0), IN_PLACE},
     .in_place = threshold_in_place},
    {"HardTanh",
     rk_op_hard_tanh,
     {NUMBER("min_val", -1), NUMBER("max_val", 1), IN_PLACE},
     .in_place = clip_in_place},
    {"ReLU6",
     rk_op_hard_tanh,
     {NUMBER("min_val", 0), NUMBER("max_val", 6), IN_PLACE},
     .in_place = clip_in_place},
    {"LeakyReLU", rk_op_leaky_relu, {NUMBER("negval", 0.01), IN_PLACE}, .in_place = leak_in_place},
    {"ELU", rk_op_elu, {NUMBER("alpha", 1), IN_PLACE}, .in_place = leak_in_place},
};

RK_AT_LOAD void register_activations(void) {
    for (rk_layer *layer = layers; layer < layers + RK_LENGTH(layers); layer++) {
        const rk_op derivative = rk_op_gradient((rk_op)layer->variant);
        layer->backward_reads = (rk_op_reads(derivative, 'x') ? RK_READS_INPUT : 0) |
                                (rk_op_reads(derivative, 'y') ? RK_READS_OUTPUT : 0);
        if (!layer->traits.formula) layer->traits.formula = formula;
        layer->infer_shape = rk_shape_like_input;
        layer->update_output = update_output;
        layer->update_grad_input = update_grad_input;
        rk_layer_register(layer);
    }
}
