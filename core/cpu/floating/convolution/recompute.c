/* Single results of a convolution, as direct sums. Windows are square, with strides of 1.
 *
 * Most results that fail the error bound are exact zeros: over an image's background, or of a
 * channel that a ReLU has nearly shut off. Bit masks of where the operands are not zero find those
 * without a sum. */
#include "cpu/floating/convolution/recompute.h"

#include "cpu/floating/convolution/tiles.h"

#include <float.h>

/* The cost of one multiplication here, in multiplications of a whole convolution: for a single
 * pixel, and in a vectorised row. */
enum { SINGLE_COST = 128, ROW_COST = 32 };

recomputer new_recomputer(const problem *p, bool mirrored, int64_t terms) {
    /* The transforms add a few roundings, and those of a sum grow as the root of its length. */
    const double epsilon = _Generic((element)0, float : FLT_EPSILON, default : DBL_EPSILON);
    const double roundings = 4 + sqrt((double)terms) / 4;
    const int64_t products = p->batch * p->groups * p->outputs * p->out_count * p->inputs * p->taps;
    return (recomputer){*p, mirrored, (element)(epsilon * roundings), products};
}

static bool can_afford(recomputer *r, int64_t cost) {
    return __atomic_sub_fetch(&r->budget, cost, __ATOMIC_RELAXED) >= 0;
}

/* The places from `first` to before `end` along one dimension. */
typedef struct span {
    int64_t first, end;
} span;

/* Those of `all` that fall inside x, and not in its padding, when `shift` is added. */
static span inside(const problem *p, int d, span all, int64_t shift) {
    return (span){rk_max(all.first, -shift), rk_min(all.end, p->in[d] - shift)};
}

/* Has bit SIDE * i + j if any channel of x is not zero at row i and column j under the tile. */
static uint64_t nonzero_pixels(const problem *p, const restored_tile *tile) {
    const int64_t top = tile->top - p->window.pad[HEIGHT], left = tile->left - p->window.pad[WIDTH];
    const span rows = inside(p, HEIGHT, (span){0, SIDE}, top);
    const span columns = inside(p, WIDTH, (span){0, SIDE}, left);
    const element *x = x_channel(p, tile->image, tile->group, 0);
    uint64_t mask = 0;
    for (int64_t i = rows.first; i < rows.end; i++)
        for (int64_t j = columns.first; j < columns.end; j += LANES) {
            const element *pixels = x + ((top + i) * p->in[WIDTH] + left + j);
            int_vector bits = {0};
            for (int64_t c = 0; c < p->inputs; c++)
                bits |= (int_vector)load_first(pixels + c * p->in_count, columns.end - j);
            mask |= lane_bits((vector)bits != 0) << (SIDE * i + j);
        }
    return mask;
}

static element pixel_sum(const recomputer *r, const restored_tile *tile, int64_t output,
                         int64_t row, int64_t column) {
    const problem *p = &r->p;
    const int64_t side = p->window.size[WIDTH];
    const int64_t top = row - p->window.pad[HEIGHT], left = column - p->window.pad[WIDTH];
    const span rows = inside(p, HEIGHT, (span){0, side}, top);
    const span columns = inside(p, WIDTH, (span){0, side}, left);
    const element *weight = p->weight + tile->group * p->inputs * p->outputs * p->taps;
    double sum = 0;
    for (int64_t c = 0; c < p->inputs; c++) {
        const int64_t pair = r->mirrored ? c * p->outputs + output : output * p->inputs + c;
        const element *taps = weight + pair * p->taps;
        const element *x = x_channel(p, tile->image, tile->group, c);
        double window = 0;
        for (int64_t i = rows.first; i < rows.end; i++)
            for (int64_t j = columns.first; j < columns.end; j++)
                window += (double)x[(top + i) * p->in[WIDTH] + left + j] *
                          taps[r->mirrored ? p->taps - 1 - i * side - j : i * side + j];
        sum += window;
    }
    return (element)sum;
}

void recompute_tile(recomputer *r, const restored_tile *tile, vector bound) {
    const problem *p = &r->p;
    const int64_t height = rk_min(tile_side(p), p->out[HEIGHT] - tile->top);
    const int64_t width = rk_min(tile_side(p), p->out[WIDTH] - tile->left);
    const int64_t lanes = rk_min(LANES, p->outputs - tile->output);
    const uint64_t window = p->taps == 9 ? 0070707 : 03737373737; /* two octal digits to a row */
    /* Zeros do not give zero under a weight that is not finite. */
    bool has_mask = !in_all_lanes(bound >= 0);
    uint64_t nonzero = UINT64_MAX;
    for (int64_t i = 0; i < height; i++)
        for (int64_t j = 0; j < width; j++) {
            vector *pixel = tile->pixels + i * tile->pitch + j;
            const int_vector trusted = is_trusted(*pixel, bound);
            if (in_all_lanes(trusted)) continue;
            if (!has_mask) nonzero = nonzero_pixels(p, tile), has_mask = true;
            if (!(nonzero >> (SIDE * i + j) & window)) {
                *pixel = splat(0);
                continue;
            }
            for (int64_t k = 0; k < lanes; k++)
                if (!trusted[k] && can_afford(r, SINGLE_COST * p->inputs * p->taps))
                    (*pixel)[k] =
                        pixel_sum(r, tile, tile->output + k, tile->top + i, tile->left + j);
        }
}

/* Has bit i % 64 for each row i that is not all zeros. */
static uint64_t nonzero_rows(const element *plane, const int64_t *size) {
    uint64_t mask = 0;
    for (int64_t i = 0; i < size[HEIGHT]; i++) {
        int_vector bits = {0};
        for (int64_t j = 0; j < size[WIDTH]; j += LANES)
            bits |= (int_vector)load_first(plane + i * size[WIDTH] + j, size[WIDTH] - j);
        mask |= (uint64_t)!in_all_lanes((vector)bits == 0) << i % 64;
    }
    return mask;
}

/* The nonzero_rows of one channel in each of some images, which are worked out only once. */
static const uint64_t *row_masks(const problem *p, const weight_part *part, span images, bool of_x,
                                 int64_t channel) {
    const int64_t slot = of_x ? channel % SLICE : SLICE + channel % SLICE;
    uint64_t *masks = part->masks->rows + slot * p->batch;
    if (part->masks->is_known[slot]) return masks;
    part->masks->is_known[slot] = true;
    for (int64_t n = images.first; n < images.end; n++)
        masks[n] = of_x ? nonzero_rows(x_channel(p, n, part->group, channel), p->in)
                        : nonzero_rows(y_channel(p, n, part->group, channel), p->out);
    return masks;
}

/* The pixels of y that a box of tiles covers. */
static span covered(const problem *p, const box *b, int d) {
    const int64_t end = (b->first[d] + b->size[d]) * tile_side(p);
    return (span){b->first[d] * tile_side(p), rk_min(end, p->out[d])};
}

/* Sums x times dy over one image's boxes in the part, in the rows of dy that `mask` has. */
static double image_sum(recomputer *r, const weight_part *part, weight_place at, int64_t image,
                        uint64_t mask) {
    const problem *p = &r->p;
    const grid *boxes = part->boxes;
    const int64_t down = at.row - p->window.pad[HEIGHT], right = at.column - p->window.pad[WIDTH];
    const element *x = x_channel(p, image, part->group, at.input);
    const element *dy = y_channel(p, image, part->group, at.output);
    const int64_t first = image / boxes->largest.images * boxes->boxes_per_image;
    const int64_t end = rk_min(part->end, first + boxes->boxes_per_image);
    int64_t products = 0;
    double sum = 0;
    for (int64_t number = rk_max(part->first, first); number < end; number++) {
        const box b = box_at(boxes, number);
        const span rows = inside(p, HEIGHT, covered(p, &b, HEIGHT), down);
        const span columns = inside(p, WIDTH, covered(p, &b, WIDTH), right);
        for (int64_t i = rows.first; i < rows.end; i++) {
            if (!(mask >> i % 64 & 1)) continue;
            products += b.size[WIDTH] * tile_side(p);
#pragma omp simd reduction(+ : sum)
            for (int64_t j = columns.first; j < columns.end; j++)
                sum += (double)x[(i + down) * p->in[WIDTH] + j + right] * dy[i * p->out[WIDTH] + j];
        }
    }
    return can_afford(r, ROW_COST * products) ? sum : 0;
}

static element weight_sum(recomputer *r, const weight_part *part, weight_place at, bool is_finite) {
    const problem *p = &r->p;
    const int64_t each = part->boxes->largest.images, boxes = part->boxes->boxes_per_image;
    const span images = {part->first / boxes * each,
                         rk_min(p->batch, rk_ceil_div(part->end, boxes) * each)};
    const uint64_t *x = row_masks(p, part, images, true, at.input);
    const uint64_t *dy = row_masks(p, part, images, false, at.output);
    const int64_t down = (at.row - p->window.pad[HEIGHT]) & 63;
    double sum = 0;
    for (int64_t n = images.first; n < images.end; n++) {
        const uint64_t both = dy[n] & (x[n] >> down | x[n] << (-down & 63));
        if (both || !is_finite) sum += image_sum(r, part, at, n, is_finite ? both : UINT64_MAX);
    }
    return (element)sum;
}

void recompute_weight(recomputer *r, const weight_part *part, weight_place at, vector *results,
                      vector bound) {
    const int_vector trusted = is_trusted(*results, bound);
    for (int k = 0; k < LANES && at.output < r->p.outputs && !has_given_up(r); k++, at.output++)
        if (!trusted[k]) (*results)[k] = weight_sum(r, part, at, !isnan(bound[k]));
}
