/* im2col lays out the windows of a box as a matrix, with a row for each tap (element of the window)
 * of each channel and a column for each output pixel. col2im adds such a matrix back.
 *
 * Each channel passes through a patch: a padded copy of the part under the box, arranged so that
 * neighbouring windows are adjacent whatever the stride. Moving rows between the patch and the
 * matrix then takes whole vectors and no bounds tests, from lists that serve every channel. */
#ifndef RK_CPU_FLOATING_CONVOLUTION_PATCH_H
#define RK_CPU_FLOATING_CONVOLUTION_PATCH_H

#include "cpu/floating/convolution/convolution.h"

/* Along one dimension a patch has `runs` of `length` elements, which are a step apart in the
 * input. There is a run for each remainder of the step, or for each tap if that is less in all. */
typedef struct patch_axis {
    int64_t runs, length, stride;
    bool run_per_tap;
} patch_axis;

typedef struct patch_plan {
    const problem *p;
    patch_axis axis[RK_WINDOW_DIMS];
    int64_t image_stride, size;
    size_t values, taps, copies, moves; /* offsets in a thread's workspace */
} patch_plan;

/* A copy of at most one vector, with its offset `here` in the patch and `there` in the input or the
 * matrix. */
typedef struct piece {
    int64_t here, there, count;
} piece;

typedef struct patch {
    const patch_plan *plan;
    element *values;
    int64_t *taps;         /* the offset in the patch of each tap of the first window */
    piece *copies, *moves; /* between patch and input; between patch and a matrix row */
    int64_t copy_count, move_count;
} patch;

patch_plan plan_patch(rk_workspace *space, const problem *p, const box *largest)
    RK_PER_VARIANT(plan_patch);

/* The calling thread's patch. */
patch open_patch(const rk_workspace *space, const patch_plan *plan) RK_PER_VARIANT(open_patch);

void place_patch(patch *on, const box *b) RK_PER_VARIANT(place_patch);

/* `x` is a channel of the box's first image. fill_patch copies it into the patch. empty_patch adds
 * the patch to it, and zeroes the patch. */
void fill_patch(const patch *on, const element *x) RK_PER_VARIANT(fill_patch);
void empty_patch(const patch *on, element *x) RK_PER_VARIANT(empty_patch);

/* Adds a multiple of `row`, which has an element for each window, to what one tap reads. */
RK_INLINE void add_to_tap(const patch *on, int64_t tap, element factor, const element *row) {
    element *to = on->values + on->taps[tap];
    for (const piece *at = on->moves, *end = at + on->move_count; at < end; at++)
        store(to + at->here, load(to + at->here) + factor * load_first(row + at->there, at->count));
}

/* For `channels` from `x` on. The rows are `stride` apart, with room for a vector past each. */
void im2col(const patch *on, element *rows, int64_t stride, const element *x, int64_t channels)
    RK_PER_VARIANT(im2col);
void col2im(const patch *on, const element *rows, int64_t stride, element *x, int64_t channels)
    RK_PER_VARIANT(col2im);

#endif
