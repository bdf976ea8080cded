/* A Lua module's fields, read into an rk_call.
 *
 * These functions run inside a layer's method, which has the module as its first argument and the
 * names of its fields as upvalues, so that no string is hashed during a call. They raise errors,
 * and leave what they read on the stack, where the collector sees it. */
#ifndef RK_NN_FIELDS_H
#define RK_NN_FIELDS_H

#include "binding/call.h"
#include "binding/objects.h"
#include "layer/run.h"

enum { SELF = 1, INPUT, THIRD /* gradOutput or target */, SCALE };

enum {
    LAYER = 1,
    OUTPUT,
    GRAD_INPUT,
    LOSS,
    FORWARD_MODE,
    SETTINGS,
    PARAMS = SETTINGS + RK_MAX_SETTINGS,
    GRAD_PARAMS = PARAMS + RK_MAX_PARAMS,
    BUFFERS = GRAD_PARAMS + RK_MAX_PARAMS,
    UPVALUES = BUFFERS + RK_MAX_BUFFERS - 1,
};

enum { SHORT_LIST = 8 };

/* A field that has been pushed. */
typedef struct pushed_field {
    int index;         /* on the stack */
    rk_tensor *tensor; /* NULL if it holds anything else */
} pushed_field;

/* A call, and the memory that it points into. */
typedef struct frame {
    rk_call call;
    pushed_field fields[UPVALUES + 1]; /* by their names */
    const rk_tensor *inputs[SHORT_LIST];
    rk_tensor *grad_inputs[SHORT_LIST];
    rk_shape sizes[RK_MAX_SIZES_SETTINGS];
    double target_number;
    rk_storage target_storage;
    rk_tensor target;
} frame;

void rkl_push_field_names(lua_State *L, const rk_layer *layer);

/* Reads all that forward and backward have in common, and makes the results that are missing. The
 * output is left on top of the stack. */
void rkl_read_module(lua_State *L, frame *state, bool forward);

/* Reads only the settings, the parameters, their gradients and the state. */
void rkl_read_state(lua_State *L, frame *state);

void rkl_read_grad_params(lua_State *L, frame *state);

/* Pushes gradInput, made to suit the input. If it is nil in a layer with parameters, it stays so
 * and the call gets no `grad_inputs`. */
void rkl_push_grad_input(lua_State *L, frame *state);

void rkl_push_field(lua_State *L, int name);

/* Sets a field to the value on top of the stack, which stays there. */
void rkl_set_field(lua_State *L, int name);

/* Raises the core's latest message under the name of the module's class. */
__attribute__((noreturn, cold)) void rkl_module_raise(lua_State *L);

#define RKL_MODULE_FAIL(L, ...) (rk_set_error(__VA_ARGS__), rkl_module_raise(L))

#endif
