/* From nodes to steps. Gradients are values like any other: one that arrives alone is used as it
 * is, and each further one costs a sum. */
#include "plan/passes/emit.h"

#include "base/heap.h"
#include "kernel/op.h"
#include "plan/folding.h"

/* What is known of one of the program's values. */
typedef struct account {
    int latest;      /* the value itself, or its recomputed twin */
    int forms[2][2]; /* of the latest, by the fields of a format; RK_NONE until one is needed */
    int gradient;    /* so far, or RK_NONE */
    bool wanted;     /* whether anybody reads its gradient */
    bool escapes;    /* whether anything outside its region reads it */
} account;

typedef struct scheduler {
    rk_plan *plan;
    account *of;
} scheduler;

static void set_latest(account *value, int latest) {
    value->latest = latest;
    for (int i = 0; i < 2; i++) value->forms[i][0] = value->forms[i][1] = RK_NONE;
}

static int latest_source(const scheduler *s, const rk_plan_node *node, int i) {
    return s->of[node->sources[i]].latest;
}

/* Source `i` in the node's format. Its other readers, and backward, share any copy. */
static int converted_source(scheduler *s, const rk_plan_node *node, int i) {
    account *source = &s->of[node->sources[i]];
    int *form = &source->forms[node->format.channels_last][node->format.bfloat16];
    if (*form == RK_NONE)
        *form = rk_emit_conversion(s->plan, node, source->latest, source->latest, node->format);
    return *form;
}

/* A value in the node's format, as its layer is to see it. */
static int shown(rk_plan *plan, const rk_plan_node *node, int value) {
    return node->takes_rows ? rk_emit_view(plan, value, &node->call.output_shape) : value;
}

static int add_sum(rk_plan *plan, const rk_plan_node *node, int sum, int a, int b) {
    return rk_emit_map(plan, node, (rk_formula){rk_op_add, .a = 1}, sum, a, b, RK_NONE);
}

/* ---- Forward ---- */

static void schedule_layer(scheduler *s, const rk_plan_node *node, int output) {
    rk_plan *plan = s->plan;
    const int count = node->source_count;
    for (int i = 0; i < count; i++) converted_source(s, node, i);
    const int writes = node->folded ? 1 + RK_FOLDED_TENSORS : 1;
    int *operand = rk_emit_step(plan, RK_STEP_FORWARD, node, count, writes)->operands;
    for (int i = 0; i < count; i++) *operand++ = shown(plan, node, converted_source(s, node, i));
    *operand++ = shown(plan, node, output);
    if (!node->folded) return;
    const rk_tensor *weight = node->call.param[0];
    operand[RK_FOLDED_WEIGHT] = rk_plan_add_value(plan, weight, &weight->shape);
    operand[RK_FOLDED_BIAS] = rk_plan_add_value(plan, weight, RK_SHAPE(weight->size[0]));
    operand[RK_FOLDED_FACTOR] = rk_plan_add_value(plan, weight, RK_SHAPE(weight->size[0]));
}

static void schedule_sum(scheduler *s, const rk_plan_node *node, int output) {
    for (int i = 1, sum = latest_source(s, node, 0); i < node->source_count; i++) {
        const int next = i == node->source_count - 1 ? output : rk_emit_like(s->plan, output);
        sum = add_sum(s->plan, node, next, sum, latest_source(s, node, i));
    }
}

static void schedule_forward(scheduler *s, const rk_plan_node *node, int output) {
    switch (node->form) {
    case RK_FORM_LAYER: schedule_layer(s, node, output); break;
    case RK_FORM_VIEW: s->plan->values[output].parent = converted_source(s, node, 0); break;
    case RK_FORM_POINTWISE:
        rk_emit_map(s->plan, node, node->formula, output, latest_source(s, node, 0), RK_NONE,
                    RK_NONE);
        break;
    case RK_FORM_SUM: schedule_sum(s, node, output); break;
    case RK_FORM_ABSORBED: break;
    }
}

/* ---- Recomputation ---- */

static int region_of(const rk_plan *plan, const rk_plan_node *node) {
    return node ? rk_operation_of(plan, node)->region : 0;
}

/* A second run must draw nothing, and may only move state that a momentum of 0 holds still. */
static bool may_run_again(rk_plan_node *node) {
    const rk_layer *layer = node->call.layer;
    RK_EACH_SLOT(i, layer->buffers) {
        if (!rk_buffer_is_transient(&layer->buffers[i]) &&
            !rk_setting_named(&node->call, "momentum"))
            return false;
    }
    return !layer->draws && node->form != RK_FORM_ABSORBED;
}

/* Schedules the region that ends at `last` once more, but for what leaves it. */
static void recompute(scheduler *s, rk_plan_node *last) {
    rk_plan *plan = s->plan;
    rk_plan_node *node = last;
    while (node > plan->nodes && region_of(plan, node - 1) == region_of(plan, last)) node--;
    const int first_step = plan->step_count;
    for (; node <= last; node++) {
        const int value = rk_value_of(plan, node);
        if (s->of[value].escapes || !may_run_again(node)) continue;
        set_latest(&s->of[value], rk_emit_like(plan, value));
        schedule_forward(s, node, s->of[value].latest);
    }
    for (int i = first_step; i < plan->step_count; i++) plan->steps[i].again = true;
}

/* ---- Backward ---- */

static bool learns(const rk_plan_node *node) {
    for (int i = 0; i < RK_MAX_PARAMS; i++)
        if (node->call.param[i]) return true;
    return false;
}

static bool propagates(const scheduler *s, const rk_plan_node *node) {
    bool wanted = false;
    for (int i = 0; i < node->source_count; i++) wanted |= s->of[node->sources[i]].wanted;
    return wanted && rk_operation_of(s->plan, node)->propagates;
}

static void deposit(scheduler *s, const rk_plan_node *from, int value, int gradient) {
    int *sum = &s->of[value].gradient;
    if (!s->of[value].wanted) return;
    *sum = *sum == RK_NONE ? gradient
                           : add_sum(s->plan, from, rk_emit_like(s->plan, value), *sum, gradient);
}

/* Stands in for a value of which the layer reads only the shape. */
static int unread(rk_plan *plan, const rk_plan_node *node, int value) {
    return rk_emit_value(plan, value, node->format, RK_HOME_NOWHERE);
}

static void schedule_layer_backward(scheduler *s, const rk_plan_node *node, int gradient) {
    rk_plan *plan = s->plan;
    const int count = node->source_count, output = rk_value_of(plan, node);
    gradient = rk_emit_conversion(plan, node, gradient, output, node->format);
    for (int i = 0; i < count && i < node->sources_read; i++) converted_source(s, node, i);
    const int writes = propagates(s, node) ? count : 0;
    int *operand = rk_emit_step(plan, RK_STEP_BACKWARD, node, count + 2, writes)->operands;
    for (int i = 0; i < count; i++)
        *operand++ = shown(plan, node,
                           i < node->sources_read ? converted_source(s, node, i)
                                                  : unread(plan, node, node->sources[i]));
    *operand++ =
        shown(plan, node, node->reads_output ? s->of[output].latest : unread(plan, node, output));
    *operand++ = shown(plan, node, gradient);
    for (int i = 0; i < writes; i++) {
        const int result = rk_emit_value(plan, node->sources[i], node->format, RK_HOME_ARENA);
        *operand++ = shown(plan, node, result);
        deposit(s, node, node->sources[i], result);
    }
}

static int schedule_slope(scheduler *s, const rk_plan_node *node, int gradient) {
    rk_formula slope = node->formula;
    slope.op = rk_op_gradient(slope.op);
    const int y = s->of[rk_value_of(s->plan, node)].latest;
    const int x = node->sources_read && !node->activates ? latest_source(s, node, 0) : y;
    return rk_emit_map(s->plan, node, slope, rk_emit_like(s->plan, y),
                       rk_op_reads(slope.op, 'x') ? x : RK_NONE,
                       rk_op_reads(slope.op, 'y') ? y : RK_NONE, gradient);
}

static void schedule_backward(scheduler *s, const rk_plan_node *node) {
    int gradient = s->of[rk_value_of(s->plan, node)].gradient;
    if (gradient == RK_NONE) return;
    if (node->form == RK_FORM_POINTWISE || node->activates)
        gradient = schedule_slope(s, node, gradient);
    if (node->form == RK_FORM_LAYER)
        schedule_layer_backward(s, node, gradient);
    else
        for (int i = 0; i < node->source_count; i++) deposit(s, node, node->sources[i], gradient);
}

static void find_readers(scheduler *s) {
    const rk_plan *plan = s->plan;
    const rk_program *program = plan->program;
    for (int i = 0; i < program->input_count; i++) s->of[i].wanted = program->wants_gradient[i];
    for (int i = 0; i < program->output_count; i++) s->of[program->outputs[i]].escapes = true;
    RK_EACH_NODE(node, plan) {
        if (node->form == RK_FORM_ABSORBED) continue;
        s->of[rk_value_of(plan, node)].wanted = learns(node) || propagates(s, node);
        for (int i = 0; i < node->source_count; i++)
            s->of[node->sources[i]].escapes |=
                region_of(plan, rk_node_of(plan, node->sources[i])) != region_of(plan, node);
    }
}

static void schedule_gradients(scheduler *s) {
    rk_plan *plan = s->plan;
    const rk_program *program = plan->program;
    find_readers(s);
    for (int i = 0; i < program->output_count; i++) {
        const int output = program->outputs[i];
        plan->grad_outputs[i] = rk_emit_port(plan, output);
        deposit(s, NULL, output, plan->grad_outputs[i]);
    }
    for (int k = program->operation_count - 1, region = 0; k >= 0; k--) {
        rk_plan_node *node = &plan->nodes[k];
        if (region_of(plan, node) != region && region_of(plan, node) != 0) recompute(s, node);
        region = region_of(plan, node);
        schedule_backward(s, node);
    }
    for (int i = 0; i < program->input_count; i++)
        if (s->of[i].gradient != RK_NONE)
            plan->grad_inputs[i] = rk_emit_export(plan, s->of[i].gradient, i);
}

rk_status rk_pass_schedule(rk_plan *plan) {
    const rk_program *program = plan->program;
    RK_AUTO_FREE account *accounts = NULL;
    RK_TRY(RK_NEW(&accounts, plan->value_count));
    scheduler s = {plan, accounts};
    for (int v = 0; v < plan->value_count; v++) {
        set_latest(&accounts[v], v);
        accounts[v].gradient = RK_NONE;
    }
    plan->outputs = rk_plan_take(plan, program->output_count);
    plan->grad_outputs = rk_plan_take(plan, program->output_count);
    plan->grad_inputs = rk_plan_take(plan, program->input_count);

    RK_EACH_NODE(node, plan) schedule_forward(&s, node, rk_value_of(plan, node));
    for (int i = 0; i < program->output_count; i++)
        plan->outputs[i] = rk_emit_export(plan, program->outputs[i], program->outputs[i]);
    plan->forward_count = plan->step_count;
    if (plan->keeps) schedule_gradients(&s);
    return RK_OK;
}
