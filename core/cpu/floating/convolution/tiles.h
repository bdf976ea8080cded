/* Moves the tiles of a box between images and Winograd's transformed form, in which each of the 36
 * points has a matrix with a row for each tile and a column for each channel. */
#ifndef RK_CPU_FLOATING_CONVOLUTION_TILES_H
#define RK_CPU_FLOATING_CONVOLUTION_TILES_H

#include "cpu/floating/convolution/recompute.h"

/* Strides count vectors. Columns past the last channel, up to a whole vector, are 0. */
typedef struct transformed {
    vector *data;
    int64_t point, tile;
} transformed;

/* Some channels of one group, under a box whose sizes count tiles. */
typedef struct tiled {
    const problem *p;
    const box *b;
    int64_t group, first, channels;
    vector *canvas;         /* room for canvas_size vectors */
    recomputer *recomputer; /* for restoring */
} tiled;

/* How many outputs a tile has along each side. */
RK_INLINE int tile_side(const problem *p) {
    return SIDE + 1 - (int)p->window.size[WIDTH];
}

RK_INLINE int64_t canvas_size(const problem *p, const box *b) {
    return (b->size[HEIGHT] * tile_side(p) + SIDE) * (b->size[WIDTH] * tile_side(p) + SIDE) + LANES;
}

/* B x B', E dy E', y = E' m E + bias, and dx = B' m B. The last takes boxes of whole images. */
void transform_inputs(transformed to, const tiled *t) RK_PER_VARIANT(transform_inputs);
void transform_gradients(transformed to, const tiled *t) RK_PER_VARIANT(transform_gradients);
void restore_outputs(transformed from, const tiled *t) RK_PER_VARIANT(restore_outputs);
void restore_inputs(transformed from, const tiled *t) RK_PER_VARIANT(restore_inputs);

/* Prefetches a box's pixels in 36 shares, one before each point's gemm, to hide the latency of
 * memory. */
typedef struct prefetcher {
    const element *image; /* where the box begins, in the first channel of the present image */
    int64_t image_size, plane_size, channels;
    int64_t lines, share, left; /* cache lines: in a plane, for a point, and still to ask for */
    int64_t channel, line;      /* the next to ask for */
} prefetcher;

/* For the pixels in x, or else in y. */
prefetcher plan_prefetch(const tiled *t, bool of_x) RK_PER_VARIANT(plan_prefetch);
void prefetch_share(prefetcher *f) RK_PER_VARIANT(prefetch_share);

#endif
