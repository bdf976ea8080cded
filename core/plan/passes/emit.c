#include "plan/passes/emit.h"

static rk_format format_of(const rk_plan *plan, int value) {
    return rk_format_of(rk_tensor_of(plan, value));
}

int rk_emit_value(rk_plan *plan, int model, rk_format format, rk_home home) {
    const rk_tensor *like = rk_tensor_of(plan, model);
    const int number = rk_plan_add_value(plan, like, &like->shape);
    rk_value *value = &plan->values[number];
    value->tensor = rk_formatted(&value->tensor, format);
    value->dtype = plan->values[model].dtype;
    value->home = home;
    return number;
}

int rk_emit_like(rk_plan *plan, int model) {
    return rk_emit_value(plan, model, format_of(plan, model), RK_HOME_ARENA);
}

int rk_emit_view(rk_plan *plan, int value, const rk_shape *shape) {
    const int view = rk_plan_add_value(plan, rk_tensor_of(plan, value), shape);
    plan->values[view].dtype = plan->values[value].dtype;
    plan->values[view].parent = value;
    return view;
}

rk_step *rk_emit_step(rk_plan *plan, rk_step_kind kind, const rk_plan_node *node, int reads,
                      int writes) {
    rk_step *step = &plan->steps[plan->step_count++];
    *step = (rk_step){
        .kind = kind,
        .node = node ? (int)(node - plan->nodes) : RK_NONE,
        .operands = rk_plan_take(plan, reads + writes),
        .reads = reads,
        .writes = writes,
    };
    return step;
}

static int add_map(rk_plan *plan, const rk_plan_node *node, rk_formula formula,
                   const int operands[RK_MAP_OPERANDS]) {
    rk_step *step = rk_emit_step(plan, RK_STEP_MAP, node, RK_MAP_RESULT, 1);
    step->formula = formula;
    for (int i = 0; i < RK_MAP_OPERANDS; i++) step->operands[i] = operands[i];
    return operands[RK_MAP_RESULT];
}

static int add_copy(rk_plan *plan, const rk_plan_node *node, int to, int from) {
    return add_map(plan, node, (rk_formula){rk_op_copy}, (int[]){from, RK_NONE, RK_NONE, to});
}

static int in_format(rk_plan *plan, const rk_plan_node *node, int value, rk_format format) {
    if (rk_has_format(rk_tensor_of(plan, value), format)) return value;
    return add_copy(plan, node, rk_emit_value(plan, value, format, RK_HOME_ARENA), value);
}

/* Only contiguous values can change their shape. */
static int in_shape(rk_plan *plan, const rk_plan_node *node, int value, int model) {
    const rk_shape *shape = &rk_tensor_of(plan, model)->shape;
    if (rk_shape_equal(&rk_tensor_of(plan, value)->shape, shape)) return value;
    const rk_format contiguous = {.bfloat16 = format_of(plan, value).bfloat16};
    return rk_emit_view(plan, in_format(plan, node, value, contiguous), shape);
}

int rk_emit_conversion(rk_plan *plan, const rk_plan_node *node, int value, int model,
                       rk_format format) {
    return in_format(plan, node, in_shape(plan, node, value, model), format);
}

/* A map takes any mixture of types. */
int rk_emit_map(rk_plan *plan, const rk_plan_node *node, rk_formula formula, int y, int x, int u,
                int v) {
    int operands[RK_MAP_OPERANDS] = {x, u, v, y};
    for (int *operand = operands; operand < operands + RK_MAP_RESULT; operand++) {
        if (*operand == RK_NONE) continue;
        const rk_format format = {format_of(plan, y).channels_last,
                                  format_of(plan, *operand).bfloat16};
        *operand = rk_emit_conversion(plan, node, *operand, y, format);
    }
    return add_map(plan, node, formula, operands);
}

int rk_emit_port(rk_plan *plan, int model) {
    const rk_format plain = {.bfloat16 = plan->values[model].dtype == RK_BFLOAT16};
    return rk_emit_value(plan, model, plain, RK_HOME_PORT);
}

int rk_emit_export(rk_plan *plan, int value, int model) {
    const int port = rk_emit_port(plan, model);
    return add_copy(plan, NULL, port, in_shape(plan, NULL, value, model));
}
