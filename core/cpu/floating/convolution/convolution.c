/* The convolution kernels, which choose the cheapest algorithm, and the division of the work
 * between threads. */
#include "cpu/floating/convolution/convolution.h"

#include <rekindle/arithmetic.h>

static problem describe(const rk_task *task, const rk_tensor *x, const rk_tensor *weight,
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
    return winograd_cost(p) < im2col_cost(p);
}

static rk_status convolution(const rk_task *task) {
    problem p = describe(task, task->in[0], task->in[1], task->out[0]);
    p.bias = rk_data(task->in[2]);
    if (is_depthwise(&p)) return depthwise_forward(&p, false);
    return winograd_pays(&p) ? winograd_forward(&p, false) : im2col_forward(&p, false);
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
    const problem p = describe(task, task->out[0], task->in[1], task->in[0]), back = reversed(&p);
    if (is_depthwise(&p))
        return has_unit_steps(&p) && has_finite_weight(&p) ? depthwise_forward(&back, true)
                                                           : depthwise_grad_input(&p);
    /* col2im is a little slower than im2col, but mirroring the weight takes time too. */
    const double by_col2im = im2col_cost(&p), mirroring = 4.0 * p.inputs * p.outputs * p.taps;
    const double by_im2col =
        has_unit_steps(&p) && p.taps > 1 ? im2col_cost(&back) + mirroring : INFINITY;
    const double mirrored = winograd_cost(&back), direct = fmin(by_col2im, by_im2col);
    if (winograd_grad_input_cost(&p) < fmin(mirrored, direct)) return winograd_grad_input(&p);
    if (mirrored < direct) return winograd_forward(&back, true);
    return by_im2col < 1.05 * by_col2im && has_finite_weight(&p) ? im2col_forward(&back, true)
                                                                 : im2col_grad_input(&p);
}

static rk_status convolution_grad_weight(const rk_task *task) {
    const rk_convolution_args *args = task->args;
    const problem p = describe(task, task->in[0], task->out[0], task->in[1]);
    if (is_depthwise(&p)) return depthwise_grad_weight(&p, args->scale);
    return (winograd_pays(&p) ? winograd_grad_weight : im2col_grad_weight)(&p, args->scale);
}

RK_CPU_KERNEL(convolution)
RK_CPU_KERNEL(convolution_grad_input)
RK_CPU_KERNEL(convolution_grad_weight)

/* ---- Boxes and partial sums ---- */

enum { UNITS_PER_THREAD = 4, BAND = 16 };

grid cut_into_boxes(int64_t batch, const int64_t *size, int64_t most) {
    grid g = {.whole = {.images = batch, .count = batch}, .largest.count = 1, .boxes_per_image = 1};
    for (int d = WIDTH; d >= DEPTH; d--) {
        g.whole.size[d] = size[d];
        g.whole.count *= size[d];
        g.largest.size[d] = g.boxes_per_image > 1 ? 1 : even_part(size[d], most / g.largest.count);
        g.largest.count *= g.largest.size[d];
        g.boxes_per_image *= rk_ceil_div(size[d], g.largest.size[d]);
    }
    const int64_t each = rk_ceil_div(batch, rk_thread_count());
    g.largest.images = g.boxes_per_image > 1 ? 1 : even_part(each, most / g.largest.count);
    g.largest.count *= g.largest.images;
    g.boxes = rk_ceil_div(batch, g.largest.images) * g.boxes_per_image;
    return g;
}

box box_at(const grid *g, int64_t number) {
    box b = {.count = 1};
    for (int d = WIDTH; d >= DEPTH; d--) {
        const int64_t across = rk_ceil_div(g->whole.size[d], g->largest.size[d]);
        b.first[d] = number % across * g->largest.size[d];
        b.size[d] = rk_min(g->largest.size[d], g->whole.size[d] - b.first[d]);
        b.count *= b.size[d];
        number /= across;
    }
    b.image = number * g->largest.images;
    b.images = rk_min(g->largest.images, g->whole.images - b.image);
    b.count *= b.images;
    return b;
}

int64_t parts_to_share(int64_t units, int64_t most) {
    const int threads = rk_thread_count();
    int64_t parts = 1;
    while (parts < most && parts * units % threads != 0 &&
           parts * units < UNITS_PER_THREAD * threads)
        parts++;
    return parts;
}

partial_sums plan_partial_sums(rk_workspace *space, const problem *p, int64_t units,
                               int64_t boxes) {
    partial_sums sums = {parts_to_share(units, boxes),
                         p->groups * p->inputs * p->taps * p->outputs};
    sums.offset = rk_workspace_add(&space->shared_bytes, sums.parts * sums.size, sizeof(element));
    return sums;
}

typedef struct job {
    const problem *p;
    const partial_sums *sums;
    element *first, scale;
    int64_t rows, bands; /* in each group */
} job;

static void add_bands(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    const int64_t outputs = work->p->outputs;
    for (int64_t band = begin; band < end; band++) {
        const int64_t start = band / work->bands * work->rows * outputs;
        const int64_t row = band % work->bands * BAND, rows = rk_min(BAND, work->rows - row);
        element *sum = work->first + start + row * outputs;
        for (int64_t part = 1; part < work->sums->parts; part++)
#pragma omp simd
            for (int64_t i = 0; i < rows * outputs; i++) sum[i] += sum[part * work->sums->size + i];
        for (int64_t j = 0; j < outputs; j++) {
            element *to = work->p->weight + start + j * work->rows + row;
#pragma omp simd
            for (int64_t i = 0; i < rows; i++) to[i] += work->scale * sum[i * outputs + j];
        }
    }
}

void add_partial_sums(const rk_workspace *space, const partial_sums *sums, const problem *p,
                      element scale) {
    const int64_t rows = p->inputs * p->taps, bands = rk_ceil_div(rows, BAND);
    rk_parallel_for(p->groups * bands, BAND * p->outputs * (sums->parts + 2), add_bands,
                    &(job){p, sums, partial_sum(space, sums, 0), scale, rows, bands});
}
