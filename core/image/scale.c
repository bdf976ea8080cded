/* Scaling, as two passes of one filter: along the rows, then along the columns. Coordinates are
 * computed in float, as Torch7's are, since that decides which pixels are read. */
#include "base/heap.h"
#include "cpu/cpu.h"
#include "image/planes.h"

#include <math.h>

/* One new pixel: a weighted sum of `count` old ones in a row. */
typedef struct taps {
    int64_t first, count;
    double *weight;
} taps;

static void pick(taps *out, int64_t index) {
    out->first = index;
    out->count = 1;
    out->weight[0] = 1;
}

static void average(taps *out, float begin, float end, int64_t length) {
    out->first = rk_min((int64_t)begin, length - 1);
    out->count = rk_max(rk_min((int64_t)ceilf(end), length) - out->first, 1);
    double total = 0;
    for (int64_t k = 0; k < out->count; k++) {
        const double left = (double)(out->first + k);
        total += out->weight[k] = fmin(left + 1, end) - fmax(left, begin);
    }
    for (int64_t k = 0; k < out->count; k++) out->weight[k] /= total;
}

/* A neighbour beyond the end continues the line through the last two pixels. */
static void interpolate_cubic(taps *out, int64_t left, double t, int64_t length) {
    double w[4];
    rk_cubic_weights(w, t);
    const bool at_start = left == 0, at_end = left + 2 == length;
    if (at_start) w[1] += 2 * w[0], w[2] -= w[0];
    if (at_end) w[2] += 2 * w[3], w[1] -= w[3];
    out->first = left - !at_start;
    out->count = 4 - at_start - at_end;
    for (int64_t k = 0; k < out->count; k++) out->weight[k] = w[k + at_start];
}

/* The taps of pixel `i` when a line of `from` pixels becomes one of `to`. */
static void find_taps(taps *out, rk_filter filter, int64_t i, int64_t from, int64_t to) {
    const float step = (float)from / (float)to;
    const float coordinate = (float)i * ((float)(from - 1) / (float)rk_max(to - 1, 1));
    const int64_t left = (int64_t)coordinate;
    if (filter == RK_NEAREST) {
        pick(out, rk_min((int64_t)((float)i * step), from - 1));
    } else if (filter == RK_LINEAR && to < from) {
        average(out, (float)i * step, (float)(i + 1) * step, from);
    } else if (i == to - 1 || left >= from - 1) {
        pick(out, from - 1);
    } else if (coordinate == (float)left) {
        pick(out, left);
    } else if (filter == RK_CUBIC) {
        interpolate_cubic(out, left, coordinate - (float)left, from);
    } else {
        *out = (taps){left, 2, out->weight};
        out->weight[1] = coordinate - (float)left;
        out->weight[0] = 1 - out->weight[1];
    }
}

typedef struct pass {
    rk_planes from, to;
    const taps *taps;
} pass;

RK_INLINE void filter_along_row(rk_dtype dtype, const pass *p, int64_t row) {
    const void *in = p->from.data;
    void *out = p->to.data;
    const int64_t old_width = p->from.width, width = p->to.width;
    for (int64_t x = 0; x < width; x++) {
        const taps t = p->taps[x];
        double sum = 0;
        for (int64_t k = 0; k < t.count; k++)
            sum += t.weight[k] * rk_pixel(in, dtype, row * old_width + t.first + k);
        rk_set_pixel(out, dtype, row * width + x, sum);
    }
}

RK_INLINE void mix_rows(rk_dtype dtype, const pass *p, int64_t row) {
    enum { STRIP = 128 };
    const void *in = p->from.data;
    void *out = p->to.data;
    const taps t = p->taps[row % p->to.height];
    const int64_t width = p->to.width, top = row / p->to.height * p->from.height + t.first;
    for (int64_t left = 0; left < width; left += STRIP) {
        const int64_t count = rk_min(STRIP, width - left);
        double sum[STRIP] = {0};
        for (int64_t k = 0; k < t.count; k++)
            for (int64_t x = 0; x < count; x++)
                sum[x] += t.weight[k] * rk_pixel(in, dtype, (top + k) * width + left + x);
        for (int64_t x = 0; x < count; x++)
            rk_set_pixel(out, dtype, row * width + left + x, sum[x]);
    }
}

static void run_rows(const void *context, int64_t begin, int64_t end) {
    const pass *p = context;
    for (int64_t row = begin; row < end; row++) {
        if (p->to.width != p->from.width)
            RK_FOR_PIXEL_TYPE(p->to.dtype, filter_along_row, p, row);
        else
            RK_FOR_PIXEL_TYPE(p->to.dtype, mix_rows, p, row);
    }
}

/* Fills `to`, which differs from `from` in its width or else, perhaps, in its height. */
static rk_status run_pass(rk_planes to, rk_planes from, rk_filter filter) {
    const bool across = to.width != from.width;
    const int64_t before = across ? from.width : from.height;
    const int64_t after = across ? to.width : to.height;
    const int64_t most = before / after + 4;
    RK_AUTO_FREE taps *table = NULL;
    RK_AUTO_FREE double *weights = NULL;
    RK_TRY(RK_NEW(&table, after));
    RK_TRY(RK_NEW(&weights, after * most));
    for (int64_t i = 0; i < after; i++) {
        table[i].weight = weights + i * most;
        find_taps(&table[i], before == after ? RK_NEAREST : filter, i, before, after);
    }
    rk_parallel_for(to.channels * to.height, to.width * most, run_rows, &(pass){from, to, table});
    return RK_OK;
}

rk_status rk_image_scale(rk_tensor *result, const rk_tensor *source, rk_filter filter,
                         int64_t height, int64_t width) {
    enum { LONGEST = 1 << 22 }; /* floats tell coordinates apart up to here */
    RK_SCRATCH rk_tensor input = {0}, between = {0}, output = {0};
    rk_planes from;
    RK_TRY(rk_planes_read(&from, &input, source));
    if (rk_min(height, width) < 1 ||
        rk_max(rk_max(height, width), rk_max(from.height, from.width)) > LONGEST)
        return rk_fail(RK_ERROR_SHAPE, "cannot scale %s to %s: a side must be 1 to %d pixels",
                       RK_SIZES(source), RK_SIZES(RK_SHAPE(height, width)), LONGEST);
    rk_planes to = from;
    if (width != from.width) {
        to.width = width;
        RK_TRY(rk_planes_allocate(&to, &between));
        RK_TRY(run_pass(to, from, filter));
        from = to;
    }
    to.height = height;
    RK_TRY(rk_planes_allocate(&to, &output));
    RK_TRY(run_pass(to, from, filter));
    return rk_planes_store(result, &output, source->ndim);
}
