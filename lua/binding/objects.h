/* The core's objects as Lua values. The functions that push raise an error if memory runs out. */
#ifndef RK_BINDING_OBJECTS_H
#define RK_BINDING_OBJECTS_H

#include "binding/handle.h"
#include "tensor/link.h"

#include <rekindle/random.h>

extern const rkl_kind rkl_tensor, rkl_storage, rkl_generator;

static inline rk_tensor *rkl_to_tensor(lua_State *L, int index) {
    return rk_tensor_refresh((rk_tensor *)rkl_to(L, index, &rkl_tensor));
}

static inline rk_storage *rkl_to_storage(lua_State *L, int index) {
    return (rk_storage *)rkl_to(L, index, &rkl_storage);
}

/* The key of the metatable of tensors, or storages, of one device family and element type. */
const void *rkl_class_key(const rkl_kind *kind, const rk_device *device, rk_dtype dtype);

/* Pushes an empty tensor of the class with this name, and returns it. If there is no such class of
 * tensors, it pushes nothing and returns NULL. */
rk_tensor *rkl_new_named(lua_State *L, const char *name);

/* Each pushes a new object, and returns it. */
rk_tensor *rkl_new_tensor(lua_State *L, rk_device *device, rk_dtype dtype);
rk_tensor *rkl_new_view(lua_State *L, const rk_tensor *source);
rk_storage *rkl_new_storage(lua_State *L, rk_device *device, rk_dtype dtype, int64_t size);

static inline rk_tensor *rkl_new_like(lua_State *L, const rk_tensor *model) {
    return rkl_new_tensor(L, rk_device_of(model), model->dtype);
}

/* Each pushes a new reference to an object that exists. */
void rkl_push_tensor(lua_State *L, rk_tensor *tensor);
void rkl_push_storage(lua_State *L, rk_storage *storage);

/* Sizes and strides travel in a LongStorage. */
void rkl_push_sizes(lua_State *L, const int64_t *sizes, int count);

/* False if the value is not a LongStorage. Of one that is too long only the length is read, which
 * any function of the core then refuses. */
bool rkl_to_sizes(lua_State *L, int index, rk_shape *sizes);

/* What each Lua state has of its own. */
typedef struct rkl_state {
    rk_device *device; /* of the default tensor type */
    rk_dtype dtype;
    rk_generator *generator; /* seeded differently on each run */
} rkl_state;

rkl_state *rkl_state_of(lua_State *L);

/* Pushes the handle of that state's generator. */
void rkl_push_default_generator(lua_State *L);

#endif
