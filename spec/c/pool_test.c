/* The CPU's pooling kernels against a plain loop. */
#include "operands.h"
#include "ops/launch.h"

typedef struct example {
    rk_pool_args args;
    rk_shape in, out;
} example;

/* Whether a window covers a place along one dimension, which may be in the padding. */
static bool covers(const example *e, int d, int64_t window, int64_t at) {
    const int64_t size = e->in.size[2 + d], count = e->out.size[2 + d];
    if (e->args.adaptive)
        return at >= window * size / count && at < rk_ceil_div((window + 1) * size, count);
    const rk_window *w = &e->args.window;
    const int64_t offset = at + w->pad[d] - window * w->step[d];
    return offset >= 0 && offset % w->dilation[d] == 0 && offset / w->dilation[d] < w->size[d];
}

static bool covers_element(const example *e, int64_t window, int64_t place) {
    for (int d = RK_WINDOW_DIMS - 1; d >= 0; d--) {
        if (!covers(e, d, window % e->out.size[2 + d], place % e->in.size[2 + d])) return false;
        window /= e->out.size[2 + d], place /= e->in.size[2 + d];
    }
    return true;
}

static double divisor(const example *e, int64_t window) {
    int64_t product = 1;
    for (int d = RK_WINDOW_DIMS - 1; d >= 0; window /= e->out.size[2 + d--]) {
        const int64_t pad = e->args.kind == RK_POOL_AVERAGE ? e->args.window.pad[d] : 0;
        int64_t count = 0;
        for (int64_t at = -pad; at < e->in.size[2 + d] + pad; at++)
            count += covers(e, d, window % e->out.size[2 + d], at);
        product *= count;
    }
    return (double)product;
}

/* The inputs have ties, infinities and NaNs. */
static void roughen(const operand *x) {
    for (int64_t i = 0; i < x->count; i++) {
        const int64_t draw = any_below(100);
        x->values[i] = draw == 0 ? NAN : draw < 20 ? -INFINITY : round(4 * x->values[i]);
    }
    upload(x);
}

static bool is_right(rk_dtype type, const example *e) {
    const bool largest = e->args.kind == RK_POOL_MAX;
    OPERAND x = any_operand(type, &e->in), dx = nan_operand(type, &e->in);
    OPERAND y = nan_operand(type, &e->out), dy = any_operand(type, &e->out);
    OPERAND indices = nan_operand(RK_INT, &e->out);
    if (largest) roughen(&x);
    const int64_t in_count = rk_shape_product(&e->in, 2, 5);
    const int64_t out_count = rk_shape_product(&e->out, 2, 5);
    for (int64_t i = 0; i < y.count; i++) {
        const int64_t start = i / out_count * in_count;
        if (largest) y.values[i] = -INFINITY;
        for (int64_t place = 0; place < in_count; place++) {
            if (!covers_element(e, i % out_count, place)) continue;
            const double value = x.values[start + place];
            if (!largest) {
                y.values[i] += value / divisor(e, i % out_count);
                dx.values[start + place] += dy.values[i] / divisor(e, i % out_count);
            } else if (!indices.values[i] || value > y.values[i] ||
                       (isnan(value) && !isnan(y.values[i]))) {
                y.values[i] = value;
                indices.values[i] = (double)place + 1;
            }
        }
        if (indices.values[i]) dx.values[start + (int64_t)indices.values[i] - 1] += dy.values[i];
    }
    rk_tensor *kept = largest ? indices.tensor : NULL;
    const rk_task forward = {type, {y.tensor, kept}, {x.tensor}, &e->args};
    const rk_task backward = {type, {dx.tensor}, {dy.tensor, kept}, &e->args};
    return rk_launch(rk_kernel_pool, &forward) == RK_OK && agrees(&y) &&
           (!largest || agrees(&indices)) && rk_launch(rk_kernel_pool_grad, &backward) == RK_OK &&
           agrees(&dx);
}

static example any_example(int dims, bool adaptive) {
    const int64_t batch = 1 + any_below(2), channels = 1 + any_below(3);
    example e = {{{{1, 1, 1}, {1, 1, 1}, {0}, {1, 1, 1}}, any_below(3), adaptive},
                 *RK_SHAPE(batch, channels, 1, 1, 1),
                 *RK_SHAPE(batch, channels, 1, 1, 1)};
    rk_window *w = &e.args.window;
    for (int d = RK_WINDOW_DIMS - dims; d < RK_WINDOW_DIMS; d++) {
        int64_t *in = &e.in.size[2 + d], *out = &e.out.size[2 + d];
        *in = 1 + any_below(d == 2 ? (int64_t[]){90, 40, 8}[dims - 1] : 6);
        *out = 1 + any_below(7);
        if (adaptive) continue;
        w->size[d] = 1 + any_below(4);
        w->step[d] = any_below(2) ? w->size[d] : 1 + any_below(3);
        w->pad[d] = any_below(2) * any_below(3);
        w->dilation[d] = 1 + any_below(2) * any_below(3);
        const int64_t reach = (w->size[d] - 1) * w->dilation[d];
        *in = rk_max(*in, reach + 1 - 2 * w->pad[d]);
        const int64_t overhang = any_below(2) * (w->step[d] - 1);
        *out = (*in + 2 * w->pad[d] - reach - 1 + overhang) / w->step[d] + 1;
    }
    return e;
}

TEST(any_window_in_one_to_three_dimensions) {
    for (int round = 0; round < 1500; round++) {
        const example e = any_example(1 + round % 3, false);
        FOR_EACH_REAL(type) CHECK(is_right(type, &e));
    }
}

TEST(adaptive_windows) {
    for (int round = 0; round < 150; round++) {
        const example e = any_example(1 + round % 3, true);
        FOR_EACH_REAL(type) CHECK(is_right(type, &e));
    }
}

TEST(one_window_over_each_channel) {
    for (rk_pooling kind = RK_POOL_MAX; kind <= RK_POOL_AVERAGE_INSIDE; kind++) {
        const example e = {{{{1, 7, 7}, {1, 1, 1}, {0}, {1, 1, 1}}, kind},
                           *RK_SHAPE(2, 5, 1, 7, 7),
                           *RK_SHAPE(2, 5, 1, 1, 1)};
        FOR_EACH_REAL(type) CHECK(is_right(type, &e));
    }
}

TEST(refuses_a_position_outside_the_channel) {
    const rk_pool_args args = {{{1, 1, 2}, {1, 1, 2}, {0}, {1, 1, 1}}, RK_POOL_MAX};
    OPERAND dx = any_operand(RK_FLOAT, RK_SHAPE(1, 1, 1, 1, 2));
    OPERAND dy = any_operand(RK_FLOAT, RK_SHAPE(1, 1, 1, 1, 1));
    OPERAND position = any_operand(RK_INT, RK_SHAPE(1, 1, 1, 1, 1));
    const rk_task task = {RK_FLOAT, {dx.tensor}, {dy.tensor, position.tensor}, &args};
    position.values[0] = 3;
    upload(&position);
    CHECK_FAILS(rk_launch(rk_kernel_pool_grad, &task), RK_ERROR_RANGE, "position 3");
    position.values[0] = -1;
    upload(&position);
    CHECK_FAILS(rk_launch(rk_kernel_pool_grad, &task), RK_ERROR_RANGE, "position -1");
}
