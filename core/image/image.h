/* Images: tensors of channels x height x width, or height x width, in host memory. Results are of
 * the source's element type, and may overlap it. Integers are rounded, and bytes clamped to 0..255.
 */
#ifndef RK_IMAGE_IMAGE_H
#define RK_IMAGE_IMAGE_H

#include "tensor/tensor.h"

typedef enum rk_filter { RK_NEAREST, RK_LINEAR, RK_CUBIC, RK_LANCZOS } rk_filter;

/* Stretches `source` to a new height and width. Enlarging keeps the corner pixels
 * in the corners; RK_LINEAR shrinks by averaging areas. Not for RK_LANCZOS. */
rk_status rk_image_scale(rk_tensor *result, const rk_tensor *source, rk_filter filter,
                         int64_t height, int64_t width);

typedef struct rk_sampling {
    rk_filter filter;
    double margin; /* how far beyond the outer pixels' centres they are repeated; may be infinite */
    double fill;   /* the value further out; with no margin, RK_CUBIC blends it in at the edge */
} rk_sampling;

/* Samples `source` at the coordinates in `field`, 2 x height x width: rows, then columns, from 0.
 */
rk_status rk_image_sample(rk_tensor *result, const rk_tensor *source, const rk_tensor *field,
                          rk_sampling sampling);

/* `conversion` is "rgb2yuv", "hsv2rgb" or the like. The first three channels are converted; the
 * range 0..1 is 0..255 in bytes, which cannot hold YUV or Lab. */
rk_status rk_image_convert(rk_tensor *result, const rk_tensor *source, const char *conversion);

/* Pixels as files hold them: row by row, with the channels of each together. */
typedef struct rk_raster {
    int64_t channels, height, width;
    int maximum; /* the value of white. Samples are bytes, above 255 uint16_t, and at 0 floats */
    uint8_t *samples; /* for free() */
    bool is_cmyk;     /* whether the first four channels are inks */
} rk_raster;

static inline int64_t rk_raster_row_bytes(const rk_raster *raster) {
    return raster->width * raster->channels * (raster->maximum > 255 ? 2 : raster->maximum ? 1 : 4);
}

/* Allocates the samples. A raster that is empty or too large is refused. */
rk_status rk_raster_allocate(rk_raster *raster);

/* White becomes 1, or 255 in bytes, and inks become RGB. `image` keeps its type. */
rk_status rk_image_from_raster(rk_tensor *image, const rk_raster *raster);

/* The reverse, to samples of one byte. */
rk_status rk_image_to_raster(rk_raster *raster, const rk_tensor *image);

#endif
