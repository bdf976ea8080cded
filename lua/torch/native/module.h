/* torch.native is put together from parts that register themselves. Its fields:
 *
 *   functions         what init.lua copies into `torch`
 *   Tensor, Storage   the methods that all tensor classes, and all storage classes, share
 *
 * and whatever the parts add for the package's own Lua code. */
#ifndef RK_TORCH_NATIVE_MODULE_H
#define RK_TORCH_NATIVE_MODULE_H

#include "binding/signature.h"

typedef struct torch_part {
    const rkl_row *rows;
    int count;
    void (*open)(lua_State *L); /* finds torch.native on top of the stack, and leaves it there */
    struct torch_part *next;
} torch_part;

void torch_register(torch_part *part);

#define TORCH_PART(name, ...)                                                                      \
    RK_AT_LOAD void register_##name(void) {                                                        \
        static torch_part part = {__VA_ARGS__};                                                    \
        torch_register(&part);                                                                     \
    }

/* Registers an array of rows. All rows of one name are in one array. */
#define TORCH_ROWS(array) TORCH_PART(array, array, RK_LENGTH(array))

/* Registers a function that adds what rows cannot express. */
#define TORCH_OPEN(function) TORCH_PART(function, .open = (function))

/* Sets plain C functions in a field of the table on top of the stack, or with NULL in itself. */
void torch_set_functions(lua_State *L, const char *field, const luaL_Reg *functions);

#endif
