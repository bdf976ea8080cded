#include "base/heap.h"
#include "image/planes.h"

#include <math.h>
#include <string.h>

rk_status rk_raster_allocate(rk_raster *raster) {
    enum { SIDE_LIMIT = 10000000 }; /* libvips's limit */
    const double pixels = (double)raster->height * (double)raster->width;
    if (pixels < 1 || pixels > 0x1p30 || rk_max(raster->height, raster->width) >= SIDE_LIMIT)
        return rk_fail(RK_ERROR_SHAPE,
                       "its size is %s, and an image has 1 to 2^30 pixels, and sides below %d",
                       RK_SIZES(RK_SHAPE(raster->height, raster->width)), SIDE_LIMIT);
    return rk_heap_aligned((void **)&raster->samples, rk_raster_row_bytes(raster) * raster->height);
}

RK_INLINE double sample_at(const rk_raster *raster, int64_t i) {
    if (raster->maximum == 0) return ((const float *)raster->samples)[i];
    return raster->maximum > 255 ? ((const uint16_t *)raster->samples)[i] : raster->samples[i];
}

/* The light that an ink and the black ink leave. A fifth channel is alpha. */
static double light_at(const rk_raster *raster, int64_t pixel, int64_t channel) {
    const int64_t first = pixel * raster->channels;
    if (channel >= 3) return sample_at(raster, first + channel + 1);
    const double white = raster->maximum ? raster->maximum : 1;
    const double light = (white - sample_at(raster, first + channel)) *
                         (white - sample_at(raster, first + 3)) / white;
    return raster->maximum ? round(light) : light;
}

/* A sample as a pixel of this type, rounded as Torch7 rounds it. */
RK_INLINE double scaled(rk_dtype dtype, double sample, int maximum) {
    const double unit = 1.0 / (maximum ? maximum : 1);
    if (dtype != RK_BYTE) return sample * (dtype == RK_FLOAT ? (float)unit : unit);
    return maximum == UINT16_MAX ? (int)sample >> 8 : sample * unit * 255;
}

RK_INLINE void deinterleave(rk_dtype dtype, rk_planes to, rk_raster raster) {
    const int64_t area = to.height * to.width;
    for (int64_t c = 0; c < to.channels; c++)
        for (int64_t at = 0; at < area; at++) {
            const double sample = raster.is_cmyk ? light_at(&raster, at, c)
                                                 : sample_at(&raster, at * raster.channels + c);
            rk_set_pixel(to.data, dtype, c * area + at, scaled(dtype, sample, raster.maximum));
        }
}

/* The same for samples of one byte, which nearly all files have, by looking each up. */
RK_INLINE void deinterleave_bytes(rk_dtype dtype, rk_planes to, rk_raster raster) {
    union {
        double doubles[256];
        float floats[256];
        uint8_t bytes[256 * sizeof(double)];
    } table;
    for (int sample = 0; sample < 256; sample++)
        rk_set_pixel(&table, dtype, sample, scaled(dtype, sample, raster.maximum));
    const size_t size = dtype == RK_BYTE ? 1 : dtype == RK_FLOAT ? sizeof(float) : sizeof(double);
    const int64_t area = to.height * to.width;
    uint8_t *out = to.data;
    for (int64_t c = 0; c < to.channels; c++)
        for (int64_t at = 0; at < area; at++, out += size)
            memcpy(out, table.bytes + raster.samples[at * raster.channels + c] * size, size);
}

rk_status rk_image_from_raster(rk_tensor *image, const rk_raster *raster) {
    RK_SCRATCH rk_tensor output = {0};
    rk_planes to = {NULL, rk_pixel_type(image->dtype), raster->channels - raster->is_cmyk,
                    raster->height, raster->width};
    RK_TRY(rk_planes_allocate(&to, &output));
    if (raster->maximum >= 1 && raster->maximum <= 255 && !raster->is_cmyk)
        RK_FOR_PIXEL_TYPE(to.dtype, deinterleave_bytes, to, *raster);
    else
        RK_FOR_PIXEL_TYPE(to.dtype, deinterleave, to, *raster);
    return rk_planes_store(image, &output, 3);
}

rk_status rk_image_to_raster(rk_raster *raster, const rk_tensor *image) {
    RK_SCRATCH rk_tensor input = {0};
    rk_planes from;
    RK_TRY(rk_planes_read(&from, &input, image));
    *raster = (rk_raster){from.channels, from.height, from.width, 255};
    RK_TRY(rk_raster_allocate(raster));
    const int64_t area = from.height * from.width;
    const double gain = from.dtype == RK_BYTE ? 1 : 255;
    for (int64_t c = 0; c < from.channels; c++)
        for (int64_t at = 0; at < area; at++)
            rk_set_pixel(raster->samples, RK_BYTE, at * from.channels + c,
                         gain * rk_pixel(from.data, from.dtype, c * area + at));
    return RK_OK;
}
