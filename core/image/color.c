/* Colour spaces, one pixel at a time. RGB is sRGB in 0..1, and a hue is a fraction of a full turn.
 */
#include "cpu/cpu.h"
#include "image/planes.h"

#include <math.h>
#include <string.h>

typedef struct color {
    double a, b, c;
} color;

static double dot(color u, color v) {
    return u.a * v.a + u.b * v.b + u.c * v.c;
}

static color times(const color rows[3], color v) {
    return (color){dot(rows[0], v), dot(rows[1], v), dot(rows[2], v)};
}

static color each(double (*function)(double), color v) {
    return (color){function(v.a), function(v.b), function(v.c)};
}

static color rgb2yuv(color rgb) {
    static const color rows[] = {
        {0.299, 0.587, 0.114}, {-0.14713, -0.28886, 0.436}, {0.615, -0.51499, -0.10001}};
    return times(rows, rgb);
}

static color yuv2rgb(color yuv) {
    static const color rows[] = {{1, 0, 1.13983}, {1, -0.39465, -0.58060}, {1, 2.03211, 0}};
    return times(rows, yuv);
}

static color rgb2nrgb(color rgb) {
    const double sum = rgb.a + rgb.b + rgb.c;
    return sum == 0 ? (color){0} : (color){rgb.a / sum, rgb.b / sum, rgb.c / sum};
}

/* What HSV and HSL both describe: a hue, and the values of the weakest and strongest channels. */
typedef struct spread {
    double hue, low, high;
} spread;

static spread spread_of(color v) {
    const double low = fmin(v.a, fmin(v.b, v.c)), high = fmax(v.a, fmax(v.b, v.c));
    const double range = high - low;
    if (range == 0) return (spread){0, low, high};
    const double sixths = high == v.a   ? (v.b - v.c) / range
                          : high == v.b ? (v.c - v.a) / range + 2
                                        : (v.a - v.b) / range + 4;
    return (spread){sixths / 6 + (sixths < 0), low, high};
}

/* A channel is at its highest within a sixth of a turn of its own hue, and lowest beyond a third.
 */
static double channel_of(spread s, double own_hue) {
    const double sixths = 6 * fabs(remainder(s.hue - own_hue, 1));
    return s.low + (s.high - s.low) * fmin(fmax(2 - sixths, 0), 1);
}

static color rgb_of(spread s) {
    return (color){channel_of(s, 0), channel_of(s, 1.0 / 3), channel_of(s, 2.0 / 3)};
}

static color rgb2hsv(color rgb) {
    const spread s = spread_of(rgb);
    return (color){s.hue, s.high == s.low ? 0 : (s.high - s.low) / s.high, s.high};
}

static color hsv2rgb(color hsv) {
    return rgb_of((spread){hsv.a, hsv.c * (1 - hsv.b), hsv.c});
}

static color rgb2hsl(color rgb) {
    const spread s = spread_of(rgb);
    const double light = (s.low + s.high) / 2;
    return (color){s.hue, s.high == s.low ? 0 : (s.high - light) / fmin(light, 1 - light), light};
}

static color hsl2rgb(color hsl) {
    const double reach = hsl.b * fmin(hsl.c, 1 - hsl.c);
    return rgb_of((spread){hsl.a, hsl.c - reach, hsl.c + reach});
}

static double to_linear(double v) {
    return v > 0.04045 ? pow((v + 0.055) / 1.055, 2.4) : v / 12.92;
}

static double from_linear(double v) {
    return v > 0.0031308 ? 1.055 * pow(v, 1 / 2.4) - 0.055 : v * 12.92;
}

/* CIE's curve is a cube root above KNEE cubed, and its tangent below. */
static const double KNEE = 6.0 / 29, WHITE_X = 0.950456, WHITE_Z = 1.088754;

static double to_perceived(double v) {
    return v > KNEE * KNEE * KNEE ? cbrt(v) : v / (3 * KNEE * KNEE) + 4.0 / 29;
}

static double from_perceived(double v) {
    return v > KNEE ? v * v * v : (v - 4.0 / 29) * 3 * KNEE * KNEE;
}

static color rgb2lab(color rgb) {
    static const color rows[] = {{0.412453, 0.357580, 0.180423},
                                 {0.212671, 0.715160, 0.072169},
                                 {0.019334, 0.119193, 0.950227}};
    const color xyz = times(rows, each(to_linear, rgb));
    const color f = each(to_perceived, (color){xyz.a / WHITE_X, xyz.b, xyz.c / WHITE_Z});
    return (color){116 * f.b - 16, 500 * (f.a - f.b), 200 * (f.b - f.c)};
}

static color lab2rgb(color lab) {
    static const color rows[] = {{3.2404542, -1.5371385, -0.4985314},
                                 {-0.9692660, 1.8760108, 0.0415560},
                                 {0.0556434, -0.2040259, 1.0572252}};
    const double y = (lab.a + 16) / 116;
    const color xyz = each(from_perceived, (color){y + lab.b / 500, y, y - lab.c / 200});
    return each(from_linear, times(rows, (color){xyz.a * WHITE_X, xyz.b, xyz.c * WHITE_Z}));
}

typedef struct converter {
    const char *name;
    color (*function)(color);
    int channels; /* of the result */
    bool fits_bytes;
} converter;

static const converter converters[] = {
    {"rgb2y", rgb2yuv, 1, true},     {"rgb2yuv", rgb2yuv, 3},       {"yuv2rgb", yuv2rgb, 3},
    {"rgb2hsv", rgb2hsv, 3, true},   {"hsv2rgb", hsv2rgb, 3, true}, {"rgb2hsl", rgb2hsl, 3, true},
    {"hsl2rgb", hsl2rgb, 3, true},   {"rgb2lab", rgb2lab, 3},       {"lab2rgb", lab2rgb, 3},
    {"rgb2nrgb", rgb2nrgb, 3, true},
};

typedef struct job {
    rk_planes from, to;
    const converter *converter;
} job;

static void convert_pixels(const void *context, int64_t begin, int64_t end) {
    const job *j = context;
    const rk_dtype dtype = j->from.dtype;
    const int64_t area = j->from.height * j->from.width;
    const double white = dtype == RK_BYTE ? 255 : 1;
    for (int64_t at = begin; at < end; at++) {
        double v[3];
        for (int c = 0; c < 3; c++) v[c] = rk_pixel(j->from.data, dtype, c * area + at) / white;
        const color out = j->converter->function((color){v[0], v[1], v[2]});
        v[0] = out.a, v[1] = out.b, v[2] = out.c;
        for (int64_t c = 0; c < j->to.channels; c++)
            rk_set_pixel(j->to.data, dtype, c * area + at,
                         c < 3 ? v[c] * white : rk_pixel(j->from.data, dtype, c * area + at));
    }
}

rk_status rk_image_convert(rk_tensor *result, const rk_tensor *source, const char *conversion) {
    job j = {0};
    for (int i = 0; i < RK_LENGTH(converters); i++)
        if (strcmp(converters[i].name, conversion) == 0) j.converter = &converters[i];
    if (!j.converter) return rk_fail(RK_ERROR_ARGUMENT, "there is no conversion %s", conversion);
    if (source->ndim != 3 || source->size[0] < 3)
        return rk_fail(RK_ERROR_SHAPE, "expected 3 x height x width, not %s", RK_SIZES(source));
    if (!rk_dtype_is_floating(source->dtype) &&
        !(source->dtype == RK_BYTE && j.converter->fits_bytes))
        return rk_fail(RK_ERROR_TYPE, "expected a Float or Double image, not %s",
                       RK_TYPE_NAME(source));
    RK_SCRATCH rk_tensor input = {0}, output = {0};
    RK_TRY(rk_planes_read(&j.from, &input, source));
    j.to = j.from;
    if (j.converter->channels == 1) j.to.channels = 1;
    RK_TRY(rk_planes_allocate(&j.to, &output));
    rk_parallel_for(j.to.height * j.to.width, 32, convert_pixels, &j);
    return rk_planes_store(result, &output, 3);
}
