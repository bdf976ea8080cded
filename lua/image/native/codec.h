/* Image files. A failure's message gives the cause; the caller knows the file's name. */
#ifndef RK_IMAGE_CODEC_H
#define RK_IMAGE_CODEC_H

#include "image/image.h"

#include <stdio.h>

typedef struct rkl_bytes {
    const uint8_t *data;
    size_t length;
} rkl_bytes;

typedef struct rkl_codec {
    /* Sets the raster's sizes and, unless `sizes_only`, its samples, which the caller frees even
     * after a failure. */
    rk_status (*decode)(rk_raster *raster, rkl_bytes bytes, bool sizes_only);

    /* For samples of one byte. `quality`, from 1 to 100, matters to JPEG alone. */
    rk_status (*encode)(FILE *file, const rk_raster *raster, int quality);
} rkl_codec;

extern const rkl_codec rkl_png, rkl_jpeg, rkl_pnm;

#define RKL_CUT_OFF "the data is cut off"

#endif
