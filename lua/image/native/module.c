/* image.native. The package's Lua code has sorted out the calling forms. */
#include "base/heap.h"
#include "binding/signature.h"
#include "image/native/codec.h"

#include <string.h>

static const rkl_codec *codec_named(const char *name) {
    return strcmp(name, "png") == 0 ? &rkl_png : strcmp(name, "jpg") == 0 ? &rkl_jpeg : &rkl_pnm;
}

static rk_status decode_argument(const rkl_args *args, rk_raster *raster, bool sizes_only) {
    rkl_bytes bytes;
    bytes.data = (const uint8_t *)luaL_checklstring(args->L, args->slot[0], &bytes.length);
    return codec_named(args->text[0])->decode(raster, bytes, sizes_only);
}

/* The codecs' functions return nil and the cause of a failure, to which Lua adds the file. */
static rk_status return_failure(const rkl_args *args, rk_status status) {
    if (status == RK_OK || status == RK_ERROR_MEMORY) return status;
    lua_pushnil(args->L);
    lua_pushstring(args->L, rk_last_error());
    return RK_OK;
}

static rk_status decode(const rkl_args *args) {
    rk_raster raster = {0};
    rk_status status = decode_argument(args, &raster, false);
    if (status == RK_OK) status = rk_image_from_raster(args->tensor[0], &raster);
    free(raster.samples);
    return return_failure(args, status);
}

static rk_status measure(const rkl_args *args) {
    rk_raster raster = {0};
    const rk_status status = decode_argument(args, &raster, true);
    if (status != RK_OK) return return_failure(args, status);
    rkl_push_sizes(args->L, (int64_t[]){raster.channels, raster.height, raster.width}, 3);
    return RK_OK;
}

static rk_status encode(const rkl_args *args) {
    RK_AUTO_FREE char *bytes = NULL;
    size_t length = 0;
    FILE *memory = open_memstream(&bytes, &length);
    if (!memory) return rk_fail(RK_ERROR_MEMORY, "out of memory");
    rk_raster raster = {0};
    rk_status status = rk_image_to_raster(&raster, args->tensor[0]);
    if (status == RK_OK)
        status = codec_named(args->text[0])->encode(memory, &raster, (int)args->integer[0]);
    free(raster.samples);
    if (ferror(memory) | fclose(memory)) return rk_fail(RK_ERROR_MEMORY, "out of memory");
    if (status == RK_OK) lua_pushlstring(args->L, bytes, length);
    return return_failure(args, status);
}

static rk_status scale(const rkl_args *args) {
    return rk_image_scale(args->tensor[0], args->tensor[1], args->integer[0], args->integer[1],
                          args->integer[2]);
}

static rk_status sample(const rkl_args *args) {
    return rk_image_sample(args->tensor[0], args->tensor[1], args->tensor[2],
                           (rk_sampling){args->integer[0], args->number[0], args->number[1]});
}

static rk_status convert(const rkl_args *args) {
    return rk_image_convert(args->tensor[0], args->tensor[1], args->text[0]);
}

int luaopen_image_native(lua_State *L) {
    static const rkl_row rows[] = {
        {"decode", "self text any", decode},
        {"measure", "text any", measure},
        {"encode", "tensor text integer", encode},
        {"scale", "self tensor integer integer integer", scale},
        {"sample", "self tensor tensor integer number number", sample},
        {"convert", "self tensor text", convert},
    };
    lua_newtable(L);
    rkl_set_rows(L, rows, RK_LENGTH(rows), RKL_FUNCTION, "image.");
    return 1;
}
