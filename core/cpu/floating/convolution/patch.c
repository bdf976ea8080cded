#include "cpu/floating/convolution/patch.h"

static patch_axis plan_axis(const rk_window *window, int d, int64_t windows) {
    const int64_t reach = (window->size[d] - 1) * window->dilation[d];
    const int64_t length = windows + reach / window->step[d];
    if ((double)window->size[d] * (double)windows <= (double)window->step[d] * (double)length)
        return (patch_axis){window->size[d], windows, .run_per_tap = true};
    return (patch_axis){window->step[d], length};
}

patch_plan plan_patch(rk_workspace *space, const problem *p, const box *largest) {
    patch_plan plan = {p, .size = 1};
    for (int d = WIDTH; d >= DEPTH; d--) {
        plan.axis[d] = plan_axis(&p->window, d, largest->size[d]);
        if (d == WIDTH) plan.axis[d].length = round_up_to_lanes(plan.axis[d].length);
        plan.axis[d].stride = plan.size;
        plan.size *= plan.axis[d].runs * plan.axis[d].length;
    }
    plan.image_stride = plan.size;
    plan.size *= largest->images;
    plan.values = rk_workspace_add(&space->own_bytes, plan.size + LANES, sizeof(element));
    plan.taps = rk_workspace_add(&space->own_bytes, p->taps, sizeof(int64_t));
    plan.copies = rk_workspace_add(&space->own_bytes, plan.size / LANES, sizeof(piece));
    plan.moves = rk_workspace_add(&space->own_bytes, largest->count, sizeof(piece));
    return plan;
}

static int64_t tap_offset(const patch_plan *plan, int d, int64_t tap) {
    const patch_axis *axis = &plan->axis[d];
    const int64_t at = tap * plan->p->window.dilation[d], step = plan->p->window.step[d];
    if (axis->run_per_tap) return tap * axis->length * axis->stride;
    return (at % step * axis->length + at / step) * axis->stride;
}

patch open_patch(const rk_workspace *space, const patch_plan *plan) {
    const patch on = {plan, rk_workspace_own(space, plan->values),
                      rk_workspace_own(space, plan->taps), rk_workspace_own(space, plan->copies),
                      rk_workspace_own(space, plan->moves)};
    const int64_t *size = plan->p->window.size;
    int64_t *tap = on.taps;
    for (int64_t d = 0; d < size[DEPTH]; d++)
        for (int64_t h = 0; h < size[HEIGHT]; h++)
            for (int64_t w = 0; w < size[WIDTH]; w++)
                *tap++ = tap_offset(plan, DEPTH, d) + tap_offset(plan, HEIGHT, h) +
                         tap_offset(plan, WIDTH, w);
    return on;
}

/* The part of one run that some window of the box reads, and that lies in the input. */
static piece part_inside(const patch_plan *plan, const box *b, int d, int64_t run) {
    const rk_window *window = &plan->p->window;
    const patch_axis *axis = &plan->axis[d];
    const int64_t step = window->step[d], reach = (window->size[d] - 1) * window->dilation[d];
    const int64_t start =
        b->first[d] * step - window->pad[d] + (axis->run_per_tap ? run * window->dilation[d] : run);
    const int64_t read = b->size[d] + (axis->run_per_tap ? 0 : (reach - run) / step);
    const int64_t first = rk_ceil_div(rk_max(0, -start), step);
    const int64_t end = rk_min(read, rk_ceil_div(rk_max(0, plan->p->in[d] - start), step));
    return (piece){run * axis->length + first, start + first * step, end - first};
}

/* Repeats the first `count` pieces, shifted, at the end of the list. */
static piece *repeat(piece *end, const piece *list, int64_t count, int64_t here, int64_t there) {
    for (int64_t i = 0; i < count; i++)
        *end++ = (piece){list[i].here + here, list[i].there + there, list[i].count};
    return end;
}

/* Lists one row, and then repeats the list along each outer dimension. The first repetition is
 * written over the list itself, so the others are placed relative to it. */
static int64_t list_copies(piece *list, const patch_plan *plan, const box *b) {
    const problem *p = plan->p;
    piece *end = list;
    for (int64_t run = 0; run < plan->axis[WIDTH].runs; run++) {
        const piece part = part_inside(plan, b, WIDTH, run);
        for (int64_t i = 0; i < part.count; i += LANES)
            *end++ = (piece){part.here + i, part.there + i * p->window.step[WIDTH],
                             rk_min(LANES, part.count - i)};
    }
    int64_t stride = p->in[WIDTH];
    for (int d = HEIGHT; d >= DEPTH; stride *= p->in[d--]) {
        const int64_t count = end - list;
        piece origin = {0};
        end = list;
        for (int64_t run = 0; run < plan->axis[d].runs; run++) {
            const piece part = part_inside(plan, b, d, run);
            for (int64_t i = 0; i < part.count; i++) {
                const piece at = {(part.here + i) * plan->axis[d].stride,
                                  (part.there + i * p->window.step[d]) * stride};
                const bool is_first = end == list;
                end = repeat(end, list, count, at.here - origin.here, at.there - origin.there);
                if (is_first) origin = at;
            }
        }
    }
    const int64_t count = end - list, image = p->groups * p->inputs * p->in_count;
    for (int64_t n = 1; n < b->images; n++)
        end = repeat(end, list, count, n * plan->image_stride, n * image);
    return end - list;
}

static int64_t list_moves(piece *list, const patch_plan *plan, const box *b) {
    piece *end = list;
    int64_t column = 0;
    for (int64_t n = 0; n < b->images; n++)
        for (int64_t d = 0; d < b->size[DEPTH]; d++)
            for (int64_t h = 0; h < b->size[HEIGHT]; h++, column += b->size[WIDTH]) {
                const int64_t row = n * plan->image_stride + d * plan->axis[DEPTH].stride +
                                    h * plan->axis[HEIGHT].stride;
                for (int64_t w = 0; w < b->size[WIDTH]; w += LANES)
                    *end++ = (piece){row + w, column + w, rk_min(LANES, b->size[WIDTH] - w)};
            }
    return end - list;
}

static void clear(const patch *on) {
    memset(on->values, 0, (size_t)(on->plan->size + LANES) * sizeof(element));
}

void place_patch(patch *on, const box *b) {
    on->copy_count = list_copies(on->copies, on->plan, b);
    on->move_count = list_moves(on->moves, on->plan, b);
    clear(on);
}

RK_INLINE vector load_stepping(const element *from, int64_t step, int64_t count) {
    if (step == 1) return load_first(from, count);
    if (step == 2) {
        const int64_t span = 2 * count - 1;
        const vector rest = span > LANES ? load_first(from + LANES, span - LANES) : splat(0);
        return shuffled(load_first(from, span), rest, 2 * lane_numbers());
    }
    element values[LANES] = {0};
    for (int64_t i = 0; i < count; i++) values[i] = from[i * step];
    return load(values);
}

/* The lists ascend, so what a whole vector writes past a piece is either overwritten or, in the
 * patch, padding that it leaves 0. */
void fill_patch(const patch *on, const element *x) {
    const int64_t step = on->plan->p->window.step[WIDTH];
    element *values = on->values;
    for (const piece *at = on->copies, *end = at + on->copy_count; at < end; at++)
        store(values + at->here, load_stepping(x + at->there, step, at->count));
}

void empty_patch(const patch *on, element *x) {
    const int64_t step = on->plan->p->window.step[WIDTH];
    for (const piece *at = on->copies, *end = at + on->copy_count; at < end; at++) {
        const element *from = on->values + at->here;
        element *to = x + at->there;
        if (step == 1)
            store_first(to, load_first(to, at->count) + load(from), at->count);
        else
            for (int64_t i = 0; i < at->count; i++) to[i * step] += from[i];
    }
    clear(on);
}

void im2col(const patch *on, element *rows, int64_t stride, const element *x, int64_t channels) {
    const problem *p = on->plan->p;
    const piece *moves = on->moves, *end = moves + on->move_count;
    for (int64_t c = 0; c < channels; c++) {
        fill_patch(on, x + c * p->in_count);
        for (int64_t tap = 0; tap < p->taps; tap++, rows += stride) {
            const element *from = on->values + on->taps[tap];
#pragma GCC unroll 4
            for (const piece *at = moves; at < end; at++)
                store(rows + at->there, load(from + at->here));
        }
    }
}

void col2im(const patch *on, const element *rows, int64_t stride, element *x, int64_t channels) {
    const problem *p = on->plan->p;
    for (int64_t c = 0; c < channels; c++) {
        for (int64_t tap = 0; tap < p->taps; tap++, rows += stride) add_to_tap(on, tap, 1, rows);
        empty_patch(on, x + c * p->in_count);
    }
}
