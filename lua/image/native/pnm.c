/* PGM and PPM: "P2" and "P3" in text, "P5" and "P6" in binary. Netpbm's own library ends the
 * process on bad input, and the format is three numbers and the samples. */
#include "image/native/codec.h"

#include <ctype.h>
#include <string.h>

typedef struct reader {
    const uint8_t *at, *end;
} reader;

/* Reads a whole number from `least` to `most`, after blank space and comments. */
static rk_status read_number(reader *in, int64_t *number, int64_t least, int64_t most) {
    for (bool comment = false; in->at < in->end; in->at++) {
        comment = *in->at == '#' || (comment && *in->at != '\n' && *in->at != '\r');
        if (!comment && !isspace(*in->at)) break;
    }
    if (in->at == in->end) return rk_fail(RK_ERROR_FILE, RKL_CUT_OFF);
    const uint8_t *start = in->at;
    for (*number = 0; in->at < in->end && isdigit(*in->at) && *number <= most; in->at++)
        *number = *number * 10 + (*in->at - '0');
    if (in->at > start && *number >= least && *number <= most) return RK_OK;
    return rk_fail(RK_ERROR_FILE, "expected a number from %d to %d", (int)least, (int)most);
}

static rk_status read_text_samples(reader *in, rk_raster *raster) {
    uint8_t *out = raster->samples;
    for (int64_t i = 0; i < raster->channels * raster->height * raster->width; i++) {
        int64_t sample;
        RK_TRY(read_number(in, &sample, 0, raster->maximum));
        if (raster->maximum > 255) *out++ = sample >> 8;
        *out++ = sample & 255;
    }
    return RK_OK;
}

static rk_status decode(rk_raster *raster, rkl_bytes bytes, bool sizes_only) {
    const int kind = bytes.length >= 2 && bytes.data[0] == 'P' ? bytes.data[1] - '0' : 0;
    if (kind != 2 && kind != 3 && kind != 5 && kind != 6)
        return rk_fail(RK_ERROR_FILE, "it is not a PGM or PPM image");
    reader in = {bytes.data + 2, bytes.data + bytes.length};
    int64_t maximum;
    RK_TRY(read_number(&in, &raster->width, 1, 1 << 30));
    RK_TRY(read_number(&in, &raster->height, 1, 1 << 30));
    RK_TRY(read_number(&in, &maximum, 1, UINT16_MAX));
    raster->maximum = (int)maximum;
    raster->channels = kind % 3 == 0 ? 3 : 1;
    if (sizes_only) return RK_OK;

    /* One blank precedes the samples, which are no shorter in text than in binary. */
    const int64_t length = rk_raster_row_bytes(raster) * raster->height, left = in.end - in.at;
    if (left <= length) return rk_fail(RK_ERROR_FILE, RKL_CUT_OFF);
    RK_TRY(rk_raster_allocate(raster));
    if (kind < 5) return read_text_samples(&in, raster);
    const bool windows_line_end = left > length + 1 && in.at[0] == '\r' && in.at[1] == '\n';
    memcpy(raster->samples, in.at + 1 + windows_line_end, length);
    return RK_OK;
}

static rk_status encode(FILE *file, const rk_raster *raster, int quality) {
    (void)quality;
    fprintf(file, "P%d\n%d %d\n255\n", raster->channels == 1 ? 5 : 6, (int)raster->width,
            (int)raster->height);
    fwrite(raster->samples, rk_raster_row_bytes(raster), raster->height, file);
    return RK_OK;
}

const rkl_codec rkl_pnm = {decode, encode};
