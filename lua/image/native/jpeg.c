/* JPEG, through libjpeg. Grey stays grey, and everything else becomes RGB. */
#include "image/native/codec.h"

#include <jpeglib.h>

#include <jerror.h>
#include <setjmp.h>

typedef struct escape {
    struct jpeg_error_mgr manager;
    jmp_buf target;
} escape;

static void on_error(j_common_ptr codec) {
    char message[JMSG_LENGTH_MAX];
    codec->err->format_message(codec, message);
    rk_set_error("%s", codec->err->msg_code == JWRN_JPEG_EOF ? RKL_CUT_OFF : message);
    longjmp(((escape *)codec->err)->target, 1);
}

/* After these warnings libjpeg would make pixels up. The others are about harmless oddities. */
static void on_message(j_common_ptr codec, int level) {
    const int code = codec->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(codec);
}

static struct jpeg_error_mgr *catch_errors(escape *way_out) {
    jpeg_std_error(&way_out->manager);
    way_out->manager.error_exit = on_error;
    way_out->manager.emit_message = on_message;
    return &way_out->manager;
}

/* Adobe's programs, which write nearly all CMYK files, store the inks inverted. */
static void cmyk_to_rgb(rk_raster *raster, bool inverted) {
    const int flip = inverted ? 0 : 255;
    for (int64_t at = 0; at < raster->height * raster->width; at++) {
        const int light = raster->samples[4 * at + 3] ^ flip;
        for (int c = 0; c < 3; c++)
            raster->samples[3 * at + c] =
                ((raster->samples[4 * at + c] ^ flip) * light + 127) / 255;
    }
    raster->channels = 3;
}

static rk_status read_image(j_decompress_ptr jpeg, rk_raster *raster, rkl_bytes bytes,
                            bool sizes_only) {
    if (setjmp(((escape *)jpeg->err)->target)) return RK_ERROR_FILE;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, bytes.data, bytes.length);
    jpeg_read_header(jpeg, TRUE);
    const bool cmyk = jpeg->out_color_space == JCS_CMYK;
    *raster = (rk_raster){jpeg->num_components - (cmyk && sizes_only), jpeg->image_height,
                          jpeg->image_width, 255};
    if (sizes_only) return RK_OK;
    RK_TRY(rk_raster_allocate(raster));
    jpeg_start_decompress(jpeg);
    for (int64_t y = 0; y < raster->height; y++)
        jpeg_read_scanlines(jpeg, &(JSAMPROW){raster->samples + y * rk_raster_row_bytes(raster)},
                            1);
    if (cmyk) cmyk_to_rgb(raster, jpeg->saw_Adobe_marker);
    return RK_OK;
}

static rk_status decode(rk_raster *raster, rkl_bytes bytes, bool sizes_only) {
    escape way_out;
    struct jpeg_decompress_struct jpeg = {.err = catch_errors(&way_out)};
    const rk_status status = read_image(&jpeg, raster, bytes, sizes_only);
    jpeg_destroy_decompress(&jpeg);
    return status;
}

static rk_status write_image(j_compress_ptr jpeg, FILE *file, const rk_raster *raster,
                             int quality) {
    if (setjmp(((escape *)jpeg->err)->target)) return RK_ERROR_FILE;
    jpeg_create_compress(jpeg);
    jpeg_stdio_dest(jpeg, file);
    jpeg->image_height = raster->height;
    jpeg->image_width = raster->width;
    jpeg->input_components = (int)raster->channels;
    jpeg->in_color_space = raster->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, quality, TRUE);
    jpeg_start_compress(jpeg, TRUE);
    for (int64_t y = 0; y < raster->height; y++)
        jpeg_write_scanlines(jpeg, &(JSAMPROW){raster->samples + y * rk_raster_row_bytes(raster)},
                             1);
    jpeg_finish_compress(jpeg);
    return RK_OK;
}

static rk_status encode(FILE *file, const rk_raster *raster, int quality) {
    if (raster->channels != 1 && raster->channels != 3)
        return rk_fail(RK_ERROR_SHAPE, "JPEG holds 1 or 3 channels, not %d", (int)raster->channels);
    escape way_out;
    struct jpeg_compress_struct jpeg = {.err = catch_errors(&way_out)};
    const rk_status status = write_image(&jpeg, file, raster, quality);
    jpeg_destroy_compress(&jpeg);
    return status;
}

const rkl_codec rkl_jpeg = {decode, encode};
