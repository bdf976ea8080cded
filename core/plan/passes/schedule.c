/* From nodes to steps. Gradients are values like any other: one that arrives alone is used as it
 * is, and each further one costs a sum. */
#include "plan/passes.h"

#include "base/heap.h"
#include "ops/op.h"

/* The arrays have an entry for each of the program's values. */
typedef struct scheduler {
    rk_plan *plan;
    int *latest;   /* the value itself, or its recomputed twin */
    int *gradient; /* so far, or RK_NONE */
    bool *wanted;  /* whether anybody reads its gradient */
    bool *escapes; /* whether anything outside its region reads it */
} scheduler;

/* ---- Values and steps ---- */

static const rk_tensor *tensor(const rk_plan *plan, int value) {
    return &plan->values[value].tensor;
}

static int add_like(rk_plan *plan, int model) {
    return rk_plan_add_value(plan, tensor(plan, model), &tensor(plan, model)->shape);
}

static int add_at(rk_plan *plan, int model, rk_home home) {
    const int value = add_like(plan, model);
    plan->values[value].home = home;
    return value;
}

static int shaped_like(rk_plan *plan, int value, int model) {
    const rk_shape *shape = &tensor(plan, model)->shape;
    if (value == RK_NONE || rk_shape_equal(&tensor(plan, value)->shape, shape)) return value;
    const int view = rk_plan_add_value(plan, tensor(plan, value), shape);
    plan->values[view].parent = value;
    return view;
}

static rk_step *add_step(rk_plan *plan, rk_step_kind kind, const rk_plan_node *node, int reads,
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

static int add_map(rk_plan *plan, const rk_plan_node *node, rk_formula formula, int y, int x, int u,
                   int v) {
    rk_step *step = add_step(plan, RK_STEP_MAP, node, 3, 1);
    step->formula = formula;
    step->operands[0] = shaped_like(plan, x, y);
    step->operands[1] = shaped_like(plan, u, y);
    step->operands[2] = shaped_like(plan, v, y);
    return step->operands[3] = y;
}

static int add_sum(rk_plan *plan, const rk_plan_node *node, int sum, int a, int b) {
    return add_map(plan, node, (rk_formula){rk_op_add, .a = 1}, sum, a, b, RK_NONE);
}

/* The port of the caller's tensor for `model`, which receives `value`. */
static int export(rk_plan *plan, int value, int model) {
    const int port = add_at(plan, model, RK_HOME_PORT);
    return add_map(plan, NULL, (rk_formula){rk_op_copy}, port, value, RK_NONE, RK_NONE);
}

/* ---- Forward ---- */

static void schedule_layer(scheduler *s, const rk_plan_node *node, int output) {
    rk_plan *plan = s->plan;
    const rk_step *step =
        add_step(plan, RK_STEP_FORWARD, node, node->source_count, node->folded ? 4 : 1);
    int *operand = step->operands;
    for (int i = 0; i < node->source_count; i++) *operand++ = s->latest[node->sources[i]];
    *operand++ = output;
    if (!node->folded) return;
    const rk_tensor *weight = node->call.param[0];
    *operand++ = rk_plan_add_value(plan, weight, &weight->shape);
    *operand++ = rk_plan_add_value(plan, weight, RK_SHAPE(weight->size[0]));
    *operand = rk_plan_add_value(plan, weight, RK_SHAPE(weight->size[0]));
}

static void schedule_forward(scheduler *s, const rk_plan_node *node, int output) {
    rk_plan *plan = s->plan;
    int x = s->latest[node->sources[0]];
    switch (node->form) {
    case RK_FORM_LAYER: schedule_layer(s, node, output); break;
    case RK_FORM_VIEW: plan->values[output].parent = x; break;
    case RK_FORM_POINTWISE: add_map(plan, node, node->formula, output, x, RK_NONE, RK_NONE); break;
    case RK_FORM_SUM:
        for (int i = 1; i < node->source_count; i++) {
            const int sum = i == node->source_count - 1 ? output : add_like(plan, output);
            x = add_sum(plan, node, sum, x, s->latest[node->sources[i]]);
        }
        break;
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
        if (s->escapes[value] || !may_run_again(node)) continue;
        s->latest[value] = add_like(plan, value);
        schedule_forward(s, node, s->latest[value]);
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
    for (int i = 0; i < node->source_count; i++) wanted |= s->wanted[node->sources[i]];
    return wanted && rk_operation_of(s->plan, node)->propagates;
}

static void deposit(scheduler *s, const rk_plan_node *from, int value, int gradient) {
    int *sum = &s->gradient[value];
    if (!s->wanted[value]) return;
    *sum = *sum == RK_NONE ? gradient
                           : add_sum(s->plan, from, add_like(s->plan, value), *sum, gradient);
}

static int saved(scheduler *s, int value, bool is_read) {
    return is_read ? s->latest[value] : add_at(s->plan, value, RK_HOME_NOWHERE);
}

static void schedule_layer_backward(scheduler *s, const rk_plan_node *node, int gradient) {
    rk_plan *plan = s->plan;
    const int count = node->source_count, output = rk_value_of(plan, node);
    const rk_step *step =
        add_step(plan, RK_STEP_BACKWARD, node, count + 2, propagates(s, node) ? count : 0);
    for (int i = 0; i < count; i++)
        step->operands[i] = saved(s, node->sources[i], i < node->sources_read);
    step->operands[count] = saved(s, output, node->reads_output);
    step->operands[count + 1] = shaped_like(plan, gradient, output);
    int *results = step->operands + step->reads;
    for (int i = 0; i < step->writes; i++) results[i] = add_like(plan, node->sources[i]);
    for (int i = 0; i < step->writes; i++) deposit(s, node, node->sources[i], results[i]);
}

static int schedule_slope(scheduler *s, const rk_plan_node *node, int gradient) {
    rk_formula slope = node->formula;
    slope.op = rk_op_gradient(slope.op);
    const int source = node->sources[0], y = s->latest[rk_value_of(s->plan, node)];
    const int x = node->sources_read ? s->latest[source] : y;
    return add_map(s->plan, node, slope, add_like(s->plan, source),
                   rk_op_reads(slope.op, 'x') ? x : RK_NONE,
                   rk_op_reads(slope.op, 'y') ? y : RK_NONE, gradient);
}

static void schedule_backward(scheduler *s, const rk_plan_node *node) {
    int gradient = s->gradient[rk_value_of(s->plan, node)];
    if (gradient == RK_NONE) return;
    if (node->form == RK_FORM_LAYER) {
        schedule_layer_backward(s, node, gradient);
        return;
    }
    if (node->form == RK_FORM_POINTWISE) gradient = schedule_slope(s, node, gradient);
    for (int i = 0; i < node->source_count; i++) deposit(s, node, node->sources[i], gradient);
}

static void find_readers(scheduler *s) {
    const rk_plan *plan = s->plan;
    const rk_program *program = plan->program;
    for (int i = 0; i < program->input_count; i++) s->wanted[i] = program->wants_gradient[i];
    for (int i = 0; i < program->output_count; i++) s->escapes[program->outputs[i]] = true;
    RK_EACH_NODE(node, plan) {
        if (node->form == RK_FORM_ABSORBED) continue;
        s->wanted[rk_value_of(plan, node)] = learns(node) || propagates(s, node);
        for (int i = 0; i < node->source_count; i++)
            s->escapes[node->sources[i]] |=
                region_of(plan, rk_node_of(plan, node->sources[i])) != region_of(plan, node);
    }
}

static void schedule_gradients(scheduler *s) {
    rk_plan *plan = s->plan;
    const rk_program *program = plan->program;
    find_readers(s);
    for (int i = 0; i < program->output_count; i++) {
        plan->grad_outputs[i] = add_at(plan, program->outputs[i], RK_HOME_PORT);
        deposit(s, NULL, program->outputs[i], plan->grad_outputs[i]);
    }
    for (int k = program->operation_count - 1, region = 0; k >= 0; k--) {
        rk_plan_node *node = &plan->nodes[k];
        if (region_of(plan, node) != region && region_of(plan, node) != 0) recompute(s, node);
        region = region_of(plan, node);
        schedule_backward(s, node);
    }
    for (int i = 0; i < program->input_count; i++)
        if (s->gradient[i] != RK_NONE) plan->grad_inputs[i] = export(plan, s->gradient[i], i);
}

rk_status rk_pass_schedule(rk_plan *plan) {
    const rk_program *program = plan->program;
    const int count = plan->value_count;
    RK_AUTO_FREE bool *flags = NULL;
    RK_TRY(RK_NEW(&flags, 2 * (int64_t)count));
    scheduler s = {plan, rk_plan_take(plan, count), rk_plan_take(plan, count), flags,
                   flags + count};
    for (int v = 0; v < count; v++) s.latest[v] = v;
    plan->outputs = rk_plan_take(plan, program->output_count);
    plan->grad_outputs = rk_plan_take(plan, program->output_count);
    plan->grad_inputs = rk_plan_take(plan, program->input_count);

    RK_EACH_NODE(node, plan) schedule_forward(&s, node, rk_value_of(plan, node));
    for (int i = 0; i < program->output_count; i++)
        plan->outputs[i] = export(plan, program->outputs[i], program->outputs[i]);
    plan->forward_count = plan->step_count;
    if (plan->keeps) schedule_gradients(&s);
    return RK_OK;
}
