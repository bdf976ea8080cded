/* Handles: the userdata through which Lua holds C objects. One is recognised by its contents, not
 * by its metatable, which scripts may replace. Once collected it holds NULL and matches nothing. */
#ifndef RK_BINDING_HANDLE_H
#define RK_BINDING_HANDLE_H

#include <lauxlib.h>

#include <stddef.h>

typedef struct rkl_kind {
    const char *name; /* as messages show it: "torch.Timer" */
    void (*release)(void *object);
} rkl_kind;

typedef struct rkl_handle {
    const rkl_kind *kind;
    void *object;
} rkl_handle;

/* The handle at `index`, or NULL for any other value. Its kind is still to be checked. */
static inline rkl_handle *rkl_to_handle(lua_State *L, int index) {
    rkl_handle *handle = (rkl_handle *)lua_touserdata(L, index);
    return handle && lua_objlen(L, index) == sizeof *handle ? handle : NULL;
}

/* The object at `index`, or NULL if that is not of this kind. */
static inline void *rkl_to(lua_State *L, int index, const rkl_kind *kind) {
    const rkl_handle *handle = rkl_to_handle(L, index);
    return handle && handle->kind == kind ? handle->object : NULL;
}

/* The same, but raises an error. */
void *rkl_check(lua_State *L, int index, const rkl_kind *kind);

/* Pushes this state's metatable for `key`, made on first use with a __gc for `kind`, and with
 * itself as __index. A kind with one class uses itself as the key. class.lua makes it a class. */
void rkl_push_metatable(lua_State *L, const rkl_kind *kind, const void *key);

/* Pushes an empty handle with that metatable, and returns the place for its object, which the
 * handle will release. Making the object afterwards means that no Lua error can leak it. */
void **rkl_push_handle(lua_State *L, const rkl_kind *kind, const void *key);

#endif
