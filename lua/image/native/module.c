/* image.native. The package's Lua code has already parsed the optional arguments. */
#include "binding/signature.h"
#include "image/image.h"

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
        {"scale", "self tensor integer integer integer", scale},
        {"sample", "self tensor tensor integer number number", sample},
        {"convert", "self tensor text", convert},
    };
    lua_newtable(L);
    rkl_set_rows(L, rows, RK_LENGTH(rows), RKL_FUNCTION, "image.");
    return 1;
}
