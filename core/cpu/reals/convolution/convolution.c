/* The convolution kernels: each states its problem and chooses a way to solve it. */
#include "cpu/reals/convolution/convolution.h"

static problem state(const rk_task *task, const rk_tensor *x, const rk_tensor *weight,
                     const rk_tensor *y) {
    const rk_convolution_args *args = task->args;
    const rk_window *window = &args->window;
    return (problem){
        .batch = x->size[0],
        .groups = args->groups,
        .inputs = x->size[1] / args->groups,
        .outputs = y->size[1] / args->groups,
        .in = {x->size[2], x->size[3], x->size[4]},
        .out = {y->size[2], y->size[3], y->size[4]},
        .in_count = rk_shape_product(&x->shape, 2, 5),
        .out_count = rk_shape_product(&y->shape, 2, 5),
        .taps = window->size[DEPTH] * window->size[HEIGHT] * window->size[WIDTH],
        .window = *window,
        .x = rk_data(x),
        .weight = rk_data(weight),
        .y = rk_data(y),
    };
}

static bool is_depthwise(const problem *p) {
    return p->groups > 1 && p->inputs == 1 && p->outputs == 1;
}

static bool winograd_pays(const problem *p) {
    return winograd_cost(p) < unfolded_cost(p);
}

static rk_status convolution(const rk_task *task) {
    problem p = state(task, task->in[0], task->in[1], task->out[0]);
    p.bias = rk_data(task->in[2]);
    if (is_depthwise(&p)) return depthwise_forward(&p, false);
    return winograd_pays(&p) ? winograd_forward(&p, false) : unfolded_forward(&p, false);
}

/* The mirrored convolution pads dy with zeros, which an infinite weight would turn into NaN. */
static bool has_finite_weight(const problem *p) {
    const int64_t count = p->groups * p->inputs * p->outputs * p->taps;
    element zero = 0;
#pragma omp simd reduction(+ : zero)
    for (int64_t i = 0; i < count; i++) zero += p->weight[i] * 0;
    return zero == 0;
}

static rk_status convolution_grad_input(const rk_task *task) {
    const problem p = state(task, task->out[0], task->in[1], task->in[0]), back = reversed(&p);
    if (is_depthwise(&p))
        return has_unit_steps(&p) && has_finite_weight(&p) ? depthwise_forward(&back, true)
                                                           : depthwise_grad_input(&p);
    /* Folding is a little slower than unfolding, but mirroring a weight takes time too. */
    const double folded = unfolded_cost(&p), mirroring = 4.0 * p.inputs * p.outputs * p.taps;
    const double unfolded =
        has_unit_steps(&p) && p.taps > 1 ? unfolded_cost(&back) + mirroring : INFINITY;
    const double mirrored = winograd_cost(&back), direct = fmin(folded, unfolded);
    if (winograd_grad_input_cost(&p) < fmin(mirrored, direct)) return winograd_grad_input(&p);
    if (mirrored < direct) return winograd_forward(&back, true);
    return unfolded < 1.05 * folded && has_finite_weight(&p) ? unfolded_forward(&back, true)
                                                             : unfolded_grad_input(&p);
}

static rk_status convolution_grad_weight(const rk_task *task) {
    const rk_convolution_args *args = task->args;
    const problem p = state(task, task->in[0], task->out[0], task->in[1]);
    if (is_depthwise(&p)) return depthwise_grad_weight(&p, args->scale);
    return (winograd_pays(&p) ? winograd_grad_weight : unfolded_grad_weight)(&p, args->scale);
}

RK_CPU_KERNEL(convolution)
RK_CPU_KERNEL(convolution_grad_input)
RK_CPU_KERNEL(convolution_grad_weight)
