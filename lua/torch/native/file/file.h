/* Files as Lua values: the table torch.native.file, which types/file.lua describes. */
#ifndef RK_TORCH_NATIVE_FILE_FILE_H
#define RK_TORCH_NATIVE_FILE_FILE_H

#include "file/values.h"
#include "torch/native/module.h"

typedef struct torch_file {
    rk_file bytes;
    bool is_quiet;  /* a failure to read or write raises no error */
    bool has_error; /* there was one */
} torch_file;

extern const rkl_kind torch_file_kind;

/* The first argument, which may be closed. */
static inline torch_file *torch_check_file(lua_State *L) {
    return rkl_check(L, 1, &torch_file_kind);
}

/* The same, but it must be open. */
torch_file *torch_check_open_file(lua_State *L);

/* Raises `status` as an error that names the file in argument 1. A quiet file only records it. */
void torch_file_report(lua_State *L, rk_status status);

/* Each adds its functions to the table on top of the stack. */
void torch_add_file_methods(lua_State *L);
void torch_add_log_functions(lua_State *L);
void torch_add_format_functions(lua_State *L);

#endif
