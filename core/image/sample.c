/* Sampling an image at a grid of coordinates, as rotating and warping do. */
#include "cpu/cpu.h"
#include "image/planes.h"

#include <math.h>

enum { LANCZOS_RADIUS = 3, MAX_TAPS = 2 * LANCZOS_RADIUS, OUTSIDE = -1 };

/* The neighbours of a coordinate along one axis. */
typedef struct taps {
    int count;
    int64_t index[MAX_TAPS];
    double weight[MAX_TAPS];
} taps;

static double sinc(double x) {
    return x == floor(x) ? x == 0 : sin(M_PI * x) / (M_PI * x);
}

static void lanczos_weights(double weight[MAX_TAPS], double t) {
    double total = 0;
    for (int k = 0; k < MAX_TAPS; k++) {
        const double distance = t + (LANCZOS_RADIUS - 1 - k);
        total += weight[k] = sinc(distance) * sinc(distance / LANCZOS_RADIUS);
    }
    for (int k = 0; k < MAX_TAPS; k++) weight[k] /= total;
}

/* False if the coordinate is off the image, as NaN is. */
RK_INLINE bool find_taps(taps *out, rk_filter filter, double margin, double coordinate,
                         int64_t length) {
    static const int counts[] = {1, 2, 4, MAX_TAPS};
    const double last = (double)(length - 1);
    const double reach = margin + 1e-9; /* for a coordinate that rounding has moved off the edge */
    if (!(coordinate >= -reach && coordinate <= last + reach)) return false;
    coordinate = (coordinate < 0      ? 0
                  : coordinate > last ? last
                                      : coordinate) +
                 (filter == RK_NEAREST ? 0.5 : 0);
    const int64_t left = (int64_t)coordinate;
    const double t = coordinate - (double)left;
    out->count = counts[filter];
    switch (filter) {
    case RK_NEAREST: out->weight[0] = 1; break;
    case RK_LINEAR: out->weight[0] = 1 - t, out->weight[1] = t; break;
    case RK_CUBIC: rk_cubic_weights(out->weight, t); break;
    case RK_LANCZOS: lanczos_weights(out->weight, t); break;
    }
    for (int k = 0; k < out->count; k++) {
        const int64_t wanted = left + k - (out->count - 1) / 2;
        const int64_t nearest = rk_min(rk_max(wanted, 0), length - 1);
        out->index[k] = filter == RK_CUBIC && margin == 0 && nearest != wanted ? OUTSIDE : nearest;
    }
    return true;
}

typedef struct job {
    rk_planes from, field, to;
    rk_sampling how;
} job;

RK_INLINE double blend(rk_dtype dtype, const job *j, int64_t channel, const taps *rows,
                       const taps *columns) {
    double sum = 0;
    for (int r = 0; r < rows->count; r++) {
        const int64_t y = rows->index[r], start = (channel * j->from.height + y) * j->from.width;
        for (int c = 0; c < columns->count; c++) {
            const int64_t x = columns->index[c];
            const bool inside = y != OUTSIDE && x != OUTSIDE;
            const double weight = rows->weight[r] * columns->weight[c];
            if (weight == 0) continue; /* or a neighbour that is not finite would make NaN */
            sum += weight * (inside ? rk_pixel(j->from.data, dtype, start + x) : j->how.fill);
        }
    }
    return sum;
}

RK_INLINE void sample_range(rk_dtype dtype, rk_filter filter, const job *j, int64_t begin,
                            int64_t end) {
    const int64_t area = j->to.height * j->to.width;
    taps rows = {0}, columns = {0};
    for (int64_t at = begin; at < end; at++) {
        const double y = rk_pixel(j->field.data, j->field.dtype, at);
        const double x = rk_pixel(j->field.data, j->field.dtype, area + at);
        const bool on_image = find_taps(&rows, filter, j->how.margin, y, j->from.height) &&
                              find_taps(&columns, filter, j->how.margin, x, j->from.width);
        for (int64_t channel = 0; channel < j->to.channels; channel++)
            rk_set_pixel(j->to.data, dtype, channel * area + at,
                         on_image ? blend(dtype, j, channel, &rows, &columns) : j->how.fill);
    }
}

/* The two filters that augmentation uses get loops of their own. */
static void sample_pixels(const void *context, int64_t begin, int64_t end) {
    const job j = *(const job *)context;
    if (j.how.filter == RK_NEAREST)
        RK_FOR_PIXEL_TYPE(j.to.dtype, sample_range, RK_NEAREST, &j, begin, end);
    else if (j.how.filter == RK_LINEAR)
        RK_FOR_PIXEL_TYPE(j.to.dtype, sample_range, RK_LINEAR, &j, begin, end);
    else
        sample_range(j.to.dtype, j.how.filter, &j, begin, end);
}

rk_status rk_image_sample(rk_tensor *result, const rk_tensor *source, const rk_tensor *field,
                          rk_sampling sampling) {
    if (field->ndim != 3 || field->size[0] != 2)
        return rk_fail(RK_ERROR_SHAPE, "the field must be 2 x height x width, not %s",
                       RK_SIZES(field));
    RK_SCRATCH rk_tensor input = {0}, grid = {0}, output = {0};
    job j = {.how = sampling};
    RK_TRY(rk_planes_read(&j.from, &input, source));
    RK_TRY(rk_planes_read(&j.field, &grid, field));
    j.to = (rk_planes){NULL, j.from.dtype, j.from.channels, j.field.height, j.field.width};
    RK_TRY(rk_planes_allocate(&j.to, &output));
    rk_parallel_for(j.to.height * j.to.width, 16 * j.to.channels, sample_pixels, &j);
    return rk_planes_store(result, &output, source->ndim);
}
