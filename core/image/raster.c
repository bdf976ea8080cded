#include "base/heap.h"
#include "image/planes.h"

rk_status rk_raster_allocate(rk_raster *raster) {
    const double pixels = (double)raster->height * (double)raster->width;
    if (pixels < 1 || pixels > 0x1p30)
        return rk_fail(RK_ERROR_SHAPE, "its size is %s, and an image has 1 to 2^30 pixels",
                       RK_SIZES(RK_SHAPE(raster->height, raster->width)));
    return rk_heap_aligned((void **)&raster->samples, rk_raster_row_bytes(raster) * raster->height);
}

RK_INLINE void separate(rk_dtype dtype, void *planes, rk_raster raster) {
    const bool wide = raster.maximum > 255;
    const int64_t area = raster.height * raster.width;
    const double unit = dtype == RK_FLOAT ? (float)(1.0 / raster.maximum) : 1.0 / raster.maximum;
    for (int64_t c = 0; c < raster.channels; c++)
        for (int64_t at = 0; at < area; at++) {
            const int64_t i = at * raster.channels + c;
            const int sample =
                wide ? raster.samples[2 * i] << 8 | raster.samples[2 * i + 1] : raster.samples[i];
            double value = sample * unit;
            if (dtype == RK_BYTE) value = raster.maximum == UINT16_MAX ? sample >> 8 : value * 255;
            rk_set_pixel(planes, dtype, c * area + at, value);
        }
}

rk_status rk_image_from_raster(rk_tensor *image, const rk_raster *raster) {
    RK_SCRATCH rk_tensor output = {0};

    rk_planes to = {NULL, rk_pixel_type(image->dtype), raster->channels, raster->height,
                    raster->width};
    RK_TRY(rk_planes_make(&to, &output));
    RK_FOR_PIXEL_TYPE(to.dtype, separate, to.data, *raster);
    return rk_planes_deliver(image, &output, 3);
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
