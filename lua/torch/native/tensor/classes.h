/* What the files of this folder share. Most of it goes in the metatables of the classes. */
#ifndef RK_TORCH_NATIVE_TENSOR_CLASSES_H
#define RK_TORCH_NATIVE_TENSOR_CLASSES_H

#include "torch/native/module.h"

/* A constructor's upvalues are the device and the element type of its class. */
int torch_new_storage(lua_State *L);

static inline rk_device *torch_class_device(lua_State *L) {
    return lua_touserdata(L, lua_upvalueindex(1));
}

static inline rk_dtype torch_class_dtype(lua_State *L) {
    return (rk_dtype)lua_tointeger(L, lua_upvalueindex(2));
}

/* Brackets. Names, as of methods, are looked up before these, in classes.lua. */
int torch_index_tensor(lua_State *L);
int torch_assign_tensor(lua_State *L);
int torch_index_storage(lua_State *L);
int torch_assign_storage(lua_State *L);

/* rk_copy, but it never broadcasts: scripts count on an error when the counts differ. */
rk_status torch_copy(rk_tensor *to, const rk_tensor *from);

/* Gives `tensor` the shape and values of the nested table at `index`. */
rk_status torch_read_table(lua_State *L, int index, rk_tensor *tensor);

#endif
