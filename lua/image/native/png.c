/* PNG, through libpng. A palette becomes RGB, or RGBA if it has transparent entries. */
#include "image/native/codec.h"

#include <png.h>
#include <string.h>

static void on_error(png_structp png, png_const_charp message) {
    rk_set_error("%s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message;
}

static void supply(png_structp png, png_bytep buffer, size_t length) {
    rkl_bytes *rest = png_get_io_ptr(png);
    if (length > rest->length) png_error(png, RKL_CUT_OFF);
    memcpy(buffer, rest->data, length);
    *rest = (rkl_bytes){rest->data + length, rest->length - length};
}

static rk_status read_image(png_structp png, png_infop info, rk_raster *raster, bool sizes_only) {
    if (setjmp(png_jmpbuf(png))) return RK_ERROR_FILE;
    png_read_info(png, info);
    if (png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE)
        png_set_palette_to_rgb(png);
    else if (png_get_bit_depth(png, info) < 8)
        png_set_expand_gray_1_2_4_to_8(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    *raster = (rk_raster){png_get_channels(png, info), png_get_image_height(png, info),
                          png_get_image_width(png, info), (1 << png_get_bit_depth(png, info)) - 1};
    if (sizes_only) return RK_OK;
    RK_TRY(rk_raster_allocate(raster));
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < raster->height; y++)
            png_read_row(png, raster->samples + y * rk_raster_row_bytes(raster), NULL);
    png_read_end(png, NULL);
    return RK_OK;
}

static rk_status decode(rk_raster *raster, rkl_bytes bytes, bool sizes_only) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &bytes, supply);
    const rk_status status = info ? read_image(png, info, raster, sizes_only)
                                  : rk_fail(RK_ERROR_MEMORY, "out of memory");
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

static rk_status encode(FILE *file, const rk_raster *raster, int quality) {
    (void)quality;
    static const png_uint_32 formats[] = {PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB,
                                          PNG_FORMAT_RGBA};
    if (raster->channels > RK_LENGTH(formats))
        return rk_fail(RK_ERROR_SHAPE, "PNG holds 1 to 4 channels, not %d", (int)raster->channels);
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = raster->width,
                       .height = raster->height,
                       .format = formats[raster->channels - 1]};
    if (png_image_write_to_stdio(&image, file, false, raster->samples, 0, NULL)) return RK_OK;
    return rk_fail(RK_ERROR_FILE, "%s", image.message);
}

const rkl_codec rkl_png = {decode, encode};
