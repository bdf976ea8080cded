/* What the ways of convolving have in common. Each cuts the output into boxes that are small
 * enough to be worked on in the cache, in the tensors' own layout. */
#ifndef RK_CPU_REALS_CONVOLUTION_CONVOLUTION_H
#define RK_CPU_REALS_CONVOLUTION_CONVOLUTION_H

#include "cpu/reals/product.h"
#include "cpu/workspace.h"

enum { DEPTH, HEIGHT, WIDTH };

/* x, weight and y stand for their gradients too. */
typedef struct problem {
    int64_t batch, groups;
    int64_t inputs, outputs;                         /* channels in each group */
    int64_t in[RK_WINDOW_DIMS], out[RK_WINDOW_DIMS]; /* spatial sizes */
    int64_t in_count, out_count, taps;               /* their products, and the window's */
    rk_window window;
    element *x, *weight, *y;
    const element *bias;
} problem;

RK_INLINE element *x_channel(const problem *p, int64_t image, int64_t group, int64_t channel) {
    return p->x + ((image * p->groups + group) * p->inputs + channel) * p->in_count;
}

RK_INLINE element *y_channel(const problem *p, int64_t image, int64_t group, int64_t channel) {
    return p->y + ((image * p->groups + group) * p->outputs + channel) * p->out_count;
}

RK_INLINE bool has_unit_steps(const problem *p) {
    return p->window.step[DEPTH] == 1 && p->window.step[HEIGHT] == 1 && p->window.step[WIDTH] == 1;
}

/* With steps of 1, the input's gradient is the convolution of dy with the mirrored weight. */
RK_INLINE problem reversed(const problem *p) {
    problem back = *p;
    back.inputs = p->outputs, back.outputs = p->inputs;
    back.in_count = p->out_count, back.out_count = p->in_count;
    back.x = p->y, back.y = p->x;
    for (int d = 0; d < RK_WINDOW_DIMS; d++) {
        back.in[d] = p->out[d], back.out[d] = p->in[d];
        back.window.pad[d] = (p->window.size[d] - 1) * p->window.dilation[d] - p->window.pad[d];
    }
    return back;
}

/* The size of the fewest equal parts of `count` that are at most `most`, but at least 1. */
RK_INLINE int64_t even_part(int64_t count, int64_t most) {
    return rk_ceil_div(count, rk_ceil_div(count, rk_max(1, most)));
}

/* A block of images and spatial positions. */
typedef struct box {
    int64_t image, images;
    int64_t first[RK_WINDOW_DIMS], size[RK_WINDOW_DIMS];
    int64_t count; /* of positions, over all its images */
} box;

/* Where the box begins in a channel of y. */
RK_INLINE int64_t start_of(const problem *p, const box *b) {
    return (b->first[DEPTH] * p->out[HEIGHT] + b->first[HEIGHT]) * p->out[WIDTH] + b->first[WIDTH];
}

/* Cuts a batch into boxes, each of which is a run of it in row-major order. */
typedef struct grid {
    box whole, largest;
    int64_t boxes, boxes_per_image;
} grid;

grid cut_into_boxes(int64_t batch, const int64_t *size, int64_t most)
    RK_PER_VARIANT(cut_into_boxes);
box box_at(const grid *g, int64_t number) RK_PER_VARIANT(box_at);

/* Where one of `parts` nearly equal runs of the boxes begins. */
RK_INLINE int64_t first_box(const grid *g, int64_t part, int64_t parts) {
    return part * (g->boxes / parts) + rk_min(part, g->boxes % parts);
}

/* Into how many parts, up to `most`, to cut each of `units` so that all threads are kept busy. */
int64_t parts_to_share(int64_t units, int64_t most) RK_PER_VARIANT(parts_to_share);

/* The weight's gradient is summed over the batch in parts, so that threads do not share a sum.
 * Each part is groups x (inputs x taps) x outputs. */
typedef struct partial_sums {
    int64_t parts, size;
    size_t offset; /* in the shared workspace */
} partial_sums;

/* Each part will have `units` of work. */
partial_sums plan_partial_sums(rk_workspace *space, const problem *p, int64_t units, int64_t boxes)
    RK_PER_VARIANT(plan_partial_sums);

RK_INLINE element *partial_sum(const rk_workspace *space, const partial_sums *sums, int64_t part) {
    return (element *)rk_workspace_shared(space, sums->offset) + part * sums->size;
}

void add_partial_sums(const rk_workspace *space, const partial_sums *sums, const problem *p,
                      element scale) RK_PER_VARIANT(add_partial_sums);

/* The ways. With `mirrored`, the weight is read as inputs x outputs in each group, and with its
 * window reversed in every dimension. A cost estimates the time for one group, in multiplications
 * of vectors. */

/* By unfolding, which serves for any problem. */
double unfolded_cost(const problem *p) RK_PER_VARIANT(unfolded_cost);
rk_status unfolded_forward(const problem *p, bool mirrored) RK_PER_VARIANT(unfolded_forward);
rk_status unfolded_grad_input(const problem *p) RK_PER_VARIANT(unfolded_grad_input);
rk_status unfolded_grad_weight(const problem *p, element scale)
    RK_PER_VARIANT(unfolded_grad_weight);

/* For groups of one input and one output. */
rk_status depthwise_forward(const problem *p, bool mirrored) RK_PER_VARIANT(depthwise_forward);
rk_status depthwise_grad_input(const problem *p) RK_PER_VARIANT(depthwise_grad_input);
rk_status depthwise_grad_weight(const problem *p, element scale)
    RK_PER_VARIANT(depthwise_grad_weight);

/* By Winograd's method, for a problem whose cost is finite. Each turns to unfolding if the values
 * do not suit the method; see recompute.h. */
double winograd_cost(const problem *p) RK_PER_VARIANT(winograd_cost);
rk_status winograd_forward(const problem *p, bool mirrored) RK_PER_VARIANT(winograd_forward);
rk_status winograd_grad_weight(const problem *p, element scale)
    RK_PER_VARIANT(winograd_grad_weight);

/* It takes a tile for each of y's, which for a small image without padding is far fewer than the
 * mirrored convolution does. */
double winograd_grad_input_cost(const problem *p) RK_PER_VARIANT(winograd_grad_input_cost);
rk_status winograd_grad_input(const problem *p) RK_PER_VARIANT(winograd_grad_input);

#endif
