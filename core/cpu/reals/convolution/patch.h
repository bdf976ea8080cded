/* Unfolding: laying out the windows of a box as a matrix, with a row for each tap of each channel
 * and a column for each position; and folding, which adds such a matrix back.
 *
 * Each channel passes through a patch: the part of it under the box, padded, and arranged so that
 * neighbouring windows are neighbours whatever the step. Moving rows between the patch and the
 * matrix then takes whole vectors and no tests, from lists that serve for every channel. */
#ifndef RK_CPU_REALS_CONVOLUTION_PATCH_H
#define RK_CPU_REALS_CONVOLUTION_PATCH_H

#include "cpu/reals/convolution/convolution.h"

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

/* Up to a vector's worth of elements that lie in the patch and in the input or the matrix. */
typedef struct piece {
    int64_t here, there, count;
} piece;

typedef struct patch {
    const patch_plan *plan;
    element *values;
    int64_t *taps;         /* where each reads the first window */
    piece *copies, *moves; /* with the input, and with a row of the matrix */
    int64_t copy_count, move_count;
} patch;

patch_plan plan_patch(rk_workspace *space, const problem *p, const box *largest)
    RK_PER_VARIANT(plan_patch);

/* The calling thread's patch. */
patch open_patch(const rk_workspace *space, const patch_plan *plan) RK_PER_VARIANT(open_patch);

void place_patch(patch *on, const box *b) RK_PER_VARIANT(place_patch);

/* `x` is the first of `channels` in the box's first image. The matrix's rows are `stride` apart,
 * which leaves room for a vector past their ends. */
void unfold(const patch *on, element *rows, int64_t stride, const element *x, int64_t channels)
    RK_PER_VARIANT(unfold);
void fold(const patch *on, const element *rows, int64_t stride, element *x, int64_t channels)
    RK_PER_VARIANT(fold);

#endif
