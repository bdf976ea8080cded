/* Convolution by Winograd's method (see transforms.h), for 3x3 and 5x5 windows with steps of 1.
 *
 * With the inputs transformed to V (tiles x inputs) and the weight to U (inputs x outputs), each of
 * the 36 points has M = V U, which is transformed back to y; dV = dM U'; and dU = V' dM. */
#include "cpu/floating/convolution/tiles.h"

#include <rekindle/arithmetic.h>

enum {
    BOX_BYTES = 256 << 10, /* of V and M, so that they stay in the cache */
    FEWEST_TILES = 32,
    MOST_TILES = 96, /* in a box; with fewer, reading U takes too long */
    PIECE = 64,      /* inputs in a piece of U that is used at once */
};

/* The offset and strides of a transformed matrix in a workspace. */
typedef struct region {
    size_t offset;
    int64_t point, tile;
} region;

typedef struct job {
    const problem *p;
    bool mirrored;
    bool backward; /* from dy to dx, so that `inputs` and `outputs` trade places */
    grid boxes;
    int64_t inputs, outputs; /* the most channels worked on at once */
    rk_workspace space;
    region v, m, u;
    size_t canvas, row_masks;
    partial_sums sums;
    recomputer *recomputer;
} job;

static int64_t tiles_along(const problem *p, int d) {
    return rk_ceil_div(p->out[d], tile_side(p));
}

static bool is_possible(const problem *p) {
    const rk_window *window = &p->window;
    const int64_t side = window->size[WIDTH];
    return (side == 3 || side == 5) && window->size[HEIGHT] == side && window->size[DEPTH] == 1 &&
           p->in[DEPTH] == 1 && p->out[DEPTH] == 1 && has_unit_steps(p) &&
           window->dilation[HEIGHT] == 1 && window->dilation[WIDTH] == 1;
}

static double cost_between(const problem *p, int64_t inputs, int64_t outputs) {
    enum { TILE_COST = 400, CACHED_WEIGHT_COST = 600, WEIGHT_COST = 1500, CACHED_PAIRS = 1 << 16 };
    const double weight_cost = inputs * outputs <= CACHED_PAIRS ? CACHED_WEIGHT_COST : WEIGHT_COST;
    const double tiles = (double)(p->batch * tiles_along(p, HEIGHT) * tiles_along(p, WIDTH));
    const double in_vectors = (double)rk_ceil_div(inputs, LANES);
    const double out_vectors = (double)rk_ceil_div(outputs, LANES);
    return (tiles * POINTS + weight_cost) * inputs * out_vectors +
           tiles * TILE_COST * (in_vectors + out_vectors);
}

double winograd_cost(const problem *p) {
    return is_possible(p) ? cost_between(p, p->inputs, p->outputs) : INFINITY;
}

static region add_region(size_t *bytes, int64_t rows, int64_t channels) {
    const int64_t tile = rk_ceil_div(channels, LANES);
    const int64_t point = spread_stride(rows * tile * LANES) / LANES;
    return (region){rk_workspace_add(bytes, point, POINTS * sizeof(vector)), point, tile};
}

static transformed own(const job *work, region r) {
    return (transformed){rk_workspace_own(&work->space, r.offset), r.point, r.tile};
}

static element *at_point(transformed t, int point) {
    return (element *)(t.data + point * t.point);
}

/* For so many channels in V and M together. */
static grid boxes_of_tiles(const problem *p, int64_t channels) {
    const int64_t tile_bytes = POINTS * channels * (int64_t)sizeof(element);
    const int64_t tiles[RK_WINDOW_DIMS] = {1, tiles_along(p, HEIGHT), tiles_along(p, WIDTH)};
    const int64_t cached = rk_min(MOST_TILES, rk_max(FEWEST_TILES, BOX_BYTES / tile_bytes));
    const int64_t share = rk_ceil_div(p->batch * tiles[HEIGHT] * tiles[WIDTH], rk_thread_count());
    return cut_into_boxes(p->batch, tiles, rk_min(cached, rk_max(FEWEST_TILES / 2, share)));
}

static void plan(job *work, const problem *p, int64_t inputs, int64_t outputs) {
    *work = (job){p, .boxes = boxes_of_tiles(p, inputs + outputs), inputs, outputs};
    const box *largest = &work->boxes.largest;
    size_t *bytes = &work->space.own_bytes;
    work->v = add_region(bytes, largest->count, inputs);
    work->m = add_region(bytes, largest->count, outputs);
    work->canvas = rk_workspace_add(bytes, canvas_size(p, largest), sizeof(vector));
}

static int64_t cost_of_box(const job *work) {
    return work->boxes.largest.count * POINTS * work->inputs * rk_ceil_div(work->outputs, 4);
}

static void scale_points(square_view to, square_view from) {
    UNROLLED for (int i = 0; i < SIDE; i++) {
        UNROLLED for (int j = 0; j < SIDE; j++) {
            to.first[i * to.row + j * to.column] =
                point_scale(i) * point_scale(j) * from.first[i * from.row + j * from.column];
        }
    }
}

/* The shared U has, for each group and each panel of outputs, 36 matrices of inputs x PANEL. */
static transformed weight_panel(const job *work, int64_t group, int64_t output) {
    const int64_t panel = group * rk_ceil_div(work->outputs, PANEL) + output / PANEL;
    vector *all = rk_workspace_shared(&work->space, work->u.offset);
    return (transformed){all + panel * POINTS * work->u.point, work->u.point, work->u.tile};
}

/* The windows from one input to a vector of outputs. */
static void read_windows(vector *taps, const job *work, int64_t group, int64_t input,
                         int64_t output) {
    const problem *p = work->p;
    const bool swapped = work->mirrored || work->backward;
    const int64_t pair = swapped ? input * work->outputs + output : output * work->inputs + input;
    const element *from = p->weight + (group * p->inputs * p->outputs + pair) * p->taps;
    for (int64_t first = 0; first < p->taps; first += LANES) {
        vector square[LANES];
        load_transposed(square, from + first, (swapped ? 1 : work->inputs) * p->taps,
                        work->outputs - output, p->taps - first);
        for (int64_t i = first; i < rk_min(first + LANES, p->taps); i++)
            taps[work->mirrored ? p->taps - 1 - i : i] = square[i - first];
    }
}

/* Fills `u` for `count` inputs from `input` on, and the panel of outputs from `first` on. */
static void transform_panel(transformed u, const job *work, int64_t group, int64_t input,
                            int64_t count, int64_t first) {
    vector taps[POINTS], values[POINTS];
    const square_view points = {values, SIDE, 1};
    for (int64_t c = 0; c < count; c++)
        for (int64_t k = 0; k < rk_min(PANEL, work->outputs - first); k += LANES) {
            read_windows(taps, work, group, input + c, first + k);
            if (work->p->taps == 9)
                transform_square(EVALUATE, 3, points, (square_view){taps, 3, 1});
            else
                transform_square(EVALUATE, 5, points, (square_view){taps, 5, 1});
            scale_points((square_view){u.data + c * u.tile + k / LANES, SIDE * u.point, u.point},
                         points);
        }
}

/* A unit is one panel of one group. */
static void transform_weights(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    const int64_t panels = rk_ceil_div(work->outputs, PANEL);
    for (int64_t unit = begin; unit < end; unit++) {
        const int64_t group = unit / panels, first = unit % panels * PANEL;
        transform_panel(weight_panel(work, group, first), work, group, 0, work->inputs, first);
    }
}

/* A unit is one box of one group. */
static void convolve_units(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    const problem *p = work->p;
    const transformed v = own(work, work->v), m = own(work, work->m);
    vector *canvas = rk_workspace_own(&work->space, work->canvas);
    for (int64_t unit = begin; unit < end && !has_given_up(work->recomputer); unit++) {
        const int64_t group = unit / work->boxes.boxes;
        const box b = box_at(&work->boxes, unit % work->boxes.boxes);
        (work->backward ? transform_gradients
                        : transform_inputs)(v, &(tiled){p, &b, group, 0, work->inputs, canvas});
        const box next = box_at(&work->boxes, (unit + 1) % work->boxes.boxes);
        prefetcher sources =
            plan_prefetch(&(tiled){p, &next, group, 0, work->inputs}, !work->backward);
        prefetcher results =
            plan_prefetch(&(tiled){p, &b, group, 0, work->outputs}, work->backward);
        for (int point = 0; point < POINTS; point++) {
            prefetch_share(&sources);
            prefetch_share(&results);
            for (int64_t k = 0; k < work->outputs; k += PANEL) {
                const transformed u = weight_panel(work, group, k);
                multiply(&(gemm){b.count, rk_min(PANEL, m.tile * LANES - k), work->inputs,
                                 .a = {at_point(v, point), v.tile * LANES, 1},
                                 .b = {at_point(u, point), u.tile * LANES, 1},
                                 at_point(m, point) + k, m.tile * LANES, 1, 0});
            }
        }
        (work->backward ? restore_inputs : restore_outputs)(
            m, &(tiled){p, &b, group, 0, work->outputs, canvas, work->recomputer});
    }
}

static rk_status convolve_by_boxes(job *work) {
    const int64_t groups = work->p->groups, panels = groups * rk_ceil_div(work->outputs, PANEL);
    size_t panel_bytes = 0;
    work->u = add_region(&panel_bytes, work->inputs, rk_min(PANEL, work->outputs));
    work->u.offset = rk_workspace_add(&work->space.shared_bytes, panels, panel_bytes);
    RK_TRY(rk_workspace_reserve(&work->space));
    rk_parallel_for(panels, work->inputs * PANEL * POINTS, transform_weights, work);
    rk_balanced_for(groups * work->boxes.boxes, cost_of_box(work), convolve_units, work);
    return RK_OK;
}

/* With few tiles and many channels, U is far larger than V and would be read only once. So V is
 * shared instead, and each thread makes a piece of U just before it uses it. */

static transformed shared_inputs(const job *work, int64_t input) {
    vector *all = rk_workspace_shared(&work->space, work->v.offset);
    return (transformed){all + input / LANES, work->v.point, work->v.tile};
}

/* A unit is a vector of inputs. */
static void transform_all_inputs(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    const int64_t first = begin * LANES, count = rk_min(end * LANES, work->inputs) - first;
    vector *canvas = rk_workspace_own(&work->space, work->canvas);
    transform_inputs(shared_inputs(work, first),
                     &(tiled){work->p, &work->boxes.whole, 0, first, count, canvas});
}

static void forward_panels(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    const box *b = &work->boxes.whole;
    const transformed m = own(work, work->m), u = own(work, work->u);
    vector *canvas = rk_workspace_own(&work->space, work->canvas);
    for (int64_t first = begin * PANEL; first < end * PANEL; first += PANEL) {
        const int64_t outputs = rk_min(PANEL, work->outputs - first);
        for (int64_t input = 0; input < work->inputs; input += PIECE) {
            const int64_t count = rk_min(PIECE, work->inputs - input);
            const transformed v = shared_inputs(work, input);
            transform_panel(u, work, 0, input, count, first);
            for (int point = 0; point < POINTS; point++)
                multiply(&(gemm){b->count, round_up_to_lanes(outputs), count,
                                 .a = {at_point(v, point), v.tile * LANES, 1},
                                 .b = {at_point(u, point), PANEL, 1}, at_point(m, point), PANEL, 1,
                                 input > 0});
        }
        restore_outputs(m, &(tiled){work->p, b, 0, first, outputs, canvas, work->recomputer});
    }
}

static rk_status forward_by_panels(const job *planned) {
    const problem *p = planned->p;
    const grid *boxes = &planned->boxes;
    job work = {p,         planned->mirrored, .boxes = *boxes,
                p->inputs, p->outputs,        .recomputer = planned->recomputer};
    const int64_t tiles = boxes->whole.count;
    size_t *bytes = &work.space.own_bytes;
    work.v = add_region(&work.space.shared_bytes, tiles, p->inputs);
    work.m = add_region(bytes, tiles, PANEL);
    work.u = add_region(bytes, PIECE, PANEL);
    work.canvas = rk_workspace_add(bytes, canvas_size(p, &boxes->whole), sizeof(vector));
    RK_TRY(rk_workspace_reserve(&work.space));
    rk_parallel_for(rk_ceil_div(p->inputs, LANES), tiles * POINTS * LANES, transform_all_inputs,
                    &work);
    rk_balanced_for(rk_ceil_div(p->outputs, PANEL), p->inputs * PANEL * POINTS, forward_panels,
                    &work);
    return RK_OK;
}

rk_status winograd_forward(const problem *p, bool mirrored) {
    recomputer r = new_recomputer(p, mirrored, p->inputs);
    job work;
    plan(&work, p, p->inputs, p->outputs);
    work.mirrored = mirrored;
    work.recomputer = &r;
    const bool by_panels =
        p->groups == 1 && work.boxes.whole.count <= rk_min(FEWEST_TILES * 2, p->outputs / 4) &&
        p->inputs * p->outputs > SLICE * SLICE && p->outputs >= PANEL * rk_thread_count();
    RK_TRY(by_panels ? forward_by_panels(&work) : convolve_by_boxes(&work));
    if (!has_given_up(&r)) return RK_OK;
    const problem original = reversed(p);
    return mirrored ? im2col_grad_input(&original) : im2col_forward(p, false);
}

double winograd_grad_input_cost(const problem *p) {
    if (!is_possible(p) || boxes_of_tiles(p, p->inputs + p->outputs).boxes_per_image > 1)
        return INFINITY;
    return cost_between(p, p->outputs, p->inputs);
}

rk_status winograd_grad_input(const problem *p) {
    const problem back = reversed(p);
    recomputer r = new_recomputer(&back, true, back.inputs);
    job work;
    plan(&work, p, p->outputs, p->inputs);
    work.backward = true;
    work.recomputer = &r;
    RK_TRY(convolve_by_boxes(&work));
    return has_given_up(&r) ? im2col_grad_input(p) : RK_OK;
}

/* Transforms this thread's dU back, into its place in a partial sum. */
static void restore_weights(const job *work, int64_t part, const tiled *x, const tiled *dy) {
    const problem *p = work->p;
    const transformed u = own(work, work->u);
    vector taps[POINTS], values[POINTS];
    const square_view points = {values, SIDE, 1};
    row_cache masks = {rk_workspace_own(&work->space, work->row_masks)};
    const weight_part share = {&work->boxes, first_box(&work->boxes, part, work->sums.parts),
                               first_box(&work->boxes, part + 1, work->sums.parts), x->group,
                               &masks};
    element *sum = partial_sum(&work->space, &work->sums, part);
    sum += (x->group * p->inputs + x->first) * p->taps * p->outputs + dy->first;
    for (int64_t c = 0; c < x->channels; c++)
        for (int64_t k = 0; k < dy->channels; k += LANES) {
            scale_points(points,
                         (square_view){u.data + c * u.tile + k / LANES, SIDE * u.point, u.point});
            const vector magnitude =
                p->taps == 9
                    ? transform_square(EVALUATE_TRANSPOSED, 3, (square_view){taps, 3, 1}, points)
                    : transform_square(EVALUATE_TRANSPOSED, 5, (square_view){taps, 5, 1}, points);
            const vector bound = error_bound(work->recomputer, magnitude);
            for (int64_t i = 0; i < p->taps; i++) {
                if (!in_all_lanes(is_trusted(taps[i], bound))) {
                    const int64_t side = p->window.size[WIDTH];
                    const weight_place at = {dy->first + k, x->first + c, i / side, i % side};
                    recompute_weight(work->recomputer, &share, at, &taps[i], bound);
                }
                store_first(sum + (c * p->taps + i) * p->outputs + k, taps[i], dy->channels - k);
            }
        }
}

static int64_t slice_pairs(const job *work) {
    return rk_ceil_div(work->p->inputs, work->inputs) *
           rk_ceil_div(work->p->outputs, work->outputs);
}

/* A unit is a slice of the inputs and one of the outputs, in one group and one part of the boxes.
 */
static void sum_unit(const job *work, int64_t unit) {
    const problem *p = work->p;
    const transformed v = own(work, work->v), m = own(work, work->m), u = own(work, work->u);
    vector *canvas = rk_workspace_own(&work->space, work->canvas);
    const int64_t pairs = slice_pairs(work), across = rk_ceil_div(p->outputs, work->outputs);
    const int64_t part = unit / pairs / p->groups, group = unit / pairs % p->groups;
    const int64_t input = unit % pairs / across * work->inputs;
    const int64_t output = unit % across * work->outputs;
    box b;
    const tiled x = {p, &b, group, input, rk_min(work->inputs, p->inputs - input), canvas};
    const tiled dy = {p, &b, group, output, rk_min(work->outputs, p->outputs - output), canvas};
    const int64_t first = first_box(&work->boxes, part, work->sums.parts);
    for (int64_t i = first; i < first_box(&work->boxes, part + 1, work->sums.parts); i++) {
        b = box_at(&work->boxes, i);
        transform_inputs(v, &x);
        transform_gradients(m, &dy);
        const int64_t tiles = b.count;
        b = box_at(&work->boxes, (i + 1) % work->boxes.boxes);
        prefetcher next_x = plan_prefetch(&x, true), next_dy = plan_prefetch(&dy, false);
        for (int point = 0; point < POINTS; point++) {
            prefetch_share(&next_x);
            prefetch_share(&next_dy);
            multiply(&(gemm){x.channels, round_up_to_lanes(dy.channels), tiles,
                             .a = {at_point(v, point), 1, v.tile * LANES},
                             .b = {at_point(m, point), m.tile * LANES, 1}, at_point(u, point),
                             u.tile * LANES, 1, i > first});
        }
    }
    restore_weights(work, part, &x, &dy);
}

static void sum_units(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    for (int64_t unit = begin; unit < end && !has_given_up(work->recomputer); unit++)
        sum_unit(work, unit);
}

rk_status winograd_grad_weight(const problem *p, element scale) {
    job work;
    plan(&work, p, round_up_to_lanes(even_part(p->inputs, SLICE)),
         round_up_to_lanes(even_part(p->outputs, SLICE)));
    work.u = add_region(&work.space.own_bytes, work.inputs, work.outputs);
    work.row_masks = rk_workspace_add(&work.space.own_bytes, p->batch, sizeof(uint64_t[2 * SLICE]));
    const int64_t units = p->groups * slice_pairs(&work);
    work.sums = plan_partial_sums(&work.space, p, units, work.boxes.boxes);
    recomputer r = new_recomputer(p, false, work.boxes.whole.count);
    work.recomputer = &r;
    RK_TRY(rk_workspace_reserve(&work.space));
    rk_balanced_for(work.sums.parts * units,
                    work.boxes.boxes / work.sums.parts * cost_of_box(&work), sum_units, &work);
    if (has_given_up(&r)) return im2col_grad_weight(p, scale);
    add_partial_sums(&work.space, &work.sums, p, scale);
    return RK_OK;
}
