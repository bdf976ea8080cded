/* What the image functions share: a contiguous image of Byte, Float or Double elements. */
#ifndef RK_IMAGE_PLANES_H
#define RK_IMAGE_PLANES_H

#include "image/image.h"

typedef struct rk_planes {
    void *data;
    rk_dtype dtype;
    int64_t channels, height, width;
} rk_planes;

static inline rk_dtype rk_pixel_type(rk_dtype dtype) {
    return dtype == RK_BYTE || dtype == RK_FLOAT ? dtype : RK_DOUBLE;
}

/* Checks `image` and describes it, or a copy that it makes in the empty tensor `scratch`. */
rk_status rk_planes_read(rk_planes *planes, rk_tensor *scratch, const rk_tensor *image);

/* Gives the empty tensor `scratch` the type and sizes in `planes`, whose data it then sets. */
rk_status rk_planes_allocate(rk_planes *planes, rk_tensor *scratch);

/* Moves what rk_planes_allocate made to `result`; as a matrix if `ndim` is 2. */
rk_status rk_planes_store(rk_tensor *result, rk_tensor *scratch, int ndim);

RK_INLINE double rk_pixel(const void *data, rk_dtype dtype, int64_t at) {
    if (dtype == RK_BYTE) return ((const uint8_t *)data)[at];
    return dtype == RK_FLOAT ? ((const float *)data)[at] : ((const double *)data)[at];
}

RK_INLINE void rk_set_pixel(void *data, rk_dtype dtype, int64_t at, double value) {
    if (dtype == RK_BYTE)
        ((uint8_t *)data)[at] = (uint8_t)(value > 0 ? (value < 255 ? value : 255) + 0.5 : 0);
    else if (dtype == RK_FLOAT)
        ((float *)data)[at] = (float)value;
    else
        ((double *)data)[at] = value;
}

/* Calls an RK_INLINE function with the element type as a constant first argument. */
#define RK_FOR_PIXEL_TYPE(dtype, function, ...)                                                    \
    ((dtype) == RK_BYTE    ? function(RK_BYTE, __VA_ARGS__)                                        \
     : (dtype) == RK_FLOAT ? function(RK_FLOAT, __VA_ARGS__)                                       \
                           : function(RK_DOUBLE, __VA_ARGS__))

/* The Catmull-Rom weights of four neighbours, for a coordinate `t` past the second. */
static inline void rk_cubic_weights(double weight[4], double t) {
    const double u = 1 - t;
    weight[0] = -0.5 * t * u * u;
    weight[1] = 1 + t * t * (1.5 * t - 2.5);
    weight[2] = 1 + u * u * (1.5 * u - 2.5);
    weight[3] = -0.5 * u * t * t;
}

#endif
