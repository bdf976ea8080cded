#include "nn/native/fields.h"

void rkl_push_field_names(lua_State *L, const rk_layer *layer) {
    lua_pushlightuserdata(L, (void *)layer);
    lua_pushliteral(L, "output");
    lua_pushliteral(L, "gradInput");
    lua_pushliteral(L, "output_tensor");
    lua_pushliteral(L, "_forwardTrained");
    for (int i = 0; i < RK_MAX_SETTINGS; i++) lua_pushstring(L, layer->settings[i].field);
    for (int i = 0; i < RK_MAX_PARAMS; i++) lua_pushstring(L, layer->params[i].field);
    for (int i = 0; i < RK_MAX_PARAMS; i++) lua_pushstring(L, layer->params[i].grad_field);
    for (int i = 0; i < RK_MAX_BUFFERS; i++) lua_pushstring(L, layer->buffers[i].field);
}

void rkl_push_field(lua_State *L, int name) {
    lua_pushvalue(L, lua_upvalueindex(name));
    lua_gettable(L, SELF);
}

void rkl_set_field(lua_State *L, int name) {
    lua_pushvalue(L, lua_upvalueindex(name));
    lua_pushvalue(L, -2);
    lua_settable(L, SELF);
}

void rkl_module_raise(lua_State *L) {
    const rk_layer *layer = lua_touserdata(L, lua_upvalueindex(LAYER));
    const bool named = luaL_getmetafield(L, SELF, "__typename") && lua_isstring(L, -1);
    rkl_raise(L, named ? lua_tostring(L, -1) : layer->name);
}

/* ---- Settings ---- */

/* Appends the numbers of the list on top of the stack, which may hold lists of them in turn. */
static bool append_numbers(lua_State *L, rk_shape *sizes, bool nested) {
    const int length = (int)lua_objlen(L, -1);
    bool valid = true;
    for (int i = 1; valid && i <= length; i++) {
        lua_rawgeti(L, -1, i);
        if (lua_istable(L, -1) && !nested)
            valid = append_numbers(L, sizes, true);
        else if (lua_isnumber(L, -1) && sizes->ndim < RK_MAX_DIMS)
            sizes->size[sizes->ndim++] = rk_truncate(lua_tonumber(L, -1));
        else
            valid = false;
        lua_pop(L, 1);
    }
    return valid;
}

static void read_sizes(lua_State *L, const rk_setting *setting, rk_shape *sizes) {
    sizes->ndim = 0;
    if (lua_isnil(L, -1)) return;
    const bool valid = lua_istable(L, -1) ? append_numbers(L, sizes, false)
                                          : rkl_to_sizes(L, lua_gettop(L), sizes);
    if (!valid || sizes->ndim > RK_MAX_DIMS)
        RKL_MODULE_FAIL(L, "%s must be a LongStorage or a list of at most %d numbers, but is %s",
                        setting->field, RK_MAX_DIMS, RKL_VALUE(L, lua_gettop(L)));
}

static double read_number(lua_State *L, const rk_setting *setting) {
    const int type = lua_type(L, -1);
    if (type == LUA_TNIL) return NAN;
    const bool whole = setting->kind == RK_SETTING_INTEGER || setting->kind == RK_SETTING_NATURAL;
    const bool flag = setting->kind == RK_SETTING_BOOLEAN || setting->kind == RK_SETTING_MODE;
    if (flag || (whole && type == LUA_TBOOLEAN)) return lua_toboolean(L, -1);
    const double number = type == LUA_TNUMBER || lua_isnumber(L, -1) ? lua_tonumber(L, -1) : NAN;
    if (isnan(number))
        RKL_MODULE_FAIL(L, "%s must be a number, but is %s", setting->field,
                        RKL_VALUE(L, lua_gettop(L)));
    return number;
}

/* Forward records its mode in the module, and backward takes the recorded one. */
static void carry_mode(lua_State *L, bool *training, bool forward) {
    if (forward) {
        lua_pushboolean(L, *training);
        rkl_set_field(L, FORWARD_MODE);
    } else {
        rkl_push_field(L, FORWARD_MODE);
        if (lua_isboolean(L, -1)) *training = lua_toboolean(L, -1);
    }
    lua_pop(L, 1);
}

typedef enum purpose { FOR_FORWARD, FOR_BACKWARD, FOR_PLAN } purpose;

static void read_settings(lua_State *L, frame *state, purpose use) {
    rk_call *call = &state->call;
    rk_shape *sizes = state->sizes;
    RK_EACH_SLOT(i, call->layer->settings) {
        const rk_setting *setting = &call->layer->settings[i];
        if (setting->initial) continue;
        rkl_push_field(L, SETTINGS + i);
        if (setting->kind == RK_SETTING_SIZES) {
            read_sizes(L, setting, sizes);
            call->setting[i].sizes = sizes++;
        } else if (rk_setting_parse(&call->setting[i], setting, read_number(L, setting)) != RK_OK) {
            rkl_module_raise(L);
        } else if (setting->kind == RK_SETTING_MODE && use != FOR_PLAN) {
            carry_mode(L, &call->setting[i].flag, use == FOR_FORWARD);
        }
    }
}

/* ---- Tensors ---- */

/* Pushes the fields that hold tensors. In a deep model their handles and structs have left the
 * cache since the last pass, so all are prefetched at once, and not waited for in turn. */
RK_INLINE void push_tensor_fields(lua_State *L, frame *state, purpose use) {
    const rk_layer *layer = state->call.layer;
    int names[UPVALUES], count = 0;
    if (use != FOR_PLAN) names[count++] = layer->is_criterion ? LOSS : OUTPUT;
    if (use == FOR_BACKWARD) names[count++] = GRAD_INPUT;
    RK_EACH_SLOT(i, layer->params) {
        names[count++] = PARAMS + i;
        if (use != FOR_FORWARD) names[count++] = GRAD_PARAMS + i;
    }
    RK_EACH_SLOT(i, layer->buffers) names[count++] = BUFFERS + i;

    const int first = lua_gettop(L) + 1;
    for (int i = 0; i < count; i++) {
        rkl_push_field(L, names[i]);
        __builtin_prefetch(lua_touserdata(L, -1));
    }
    for (int i = 0; i < count; i++) {
        rk_tensor *tensor = rkl_to(L, first + i, &rkl_tensor);
        state->fields[names[i]] = (pushed_field){first + i, tensor};
        if (!tensor) continue;
        __builtin_prefetch(tensor->size);
        __builtin_prefetch(tensor->stride);
        __builtin_prefetch(&tensor->link);
    }
}

RK_INLINE rk_tensor *read_tensor(lua_State *L, const frame *state, int name) {
    const pushed_field *found = &state->fields[name];
    if (!found->tensor && lua_toboolean(L, found->index))
        RKL_MODULE_FAIL(L, "%s must be a tensor, but is %s",
                        lua_tostring(L, lua_upvalueindex(name)), RKL_VALUE(L, found->index));
    if (rk_tensor_refresh(found->tensor)) __builtin_prefetch(found->tensor->storage);
    return found->tensor;
}

/* Room for one pointer an input. */
static void *list_memory(lua_State *L, void *short_list, int count) {
    return count <= SHORT_LIST ? short_list : lua_newuserdata(L, (size_t)count * sizeof(void *));
}

static void read_inputs(lua_State *L, frame *state) {
    rk_call *call = &state->call;
    call->inputs = state->inputs;
    call->input_count = 1;
    if (!call->layer->takes_list) {
        if ((state->inputs[0] = rkl_to_tensor(L, INPUT))) return;
        RKL_MODULE_FAIL(L, "expected a tensor as the input, got %s", RKL_VALUE(L, INPUT));
    }
    call->input_count = lua_istable(L, INPUT) ? (int)lua_objlen(L, INPUT) : 0;
    if (call->input_count == 0)
        RKL_MODULE_FAIL(L, "expected a table of tensors as the input, got %s",
                        lua_istable(L, INPUT) ? "an empty one" : RKL_VALUE(L, INPUT));
    const rk_tensor **inputs = list_memory(L, (void *)state->inputs, call->input_count);
    for (int i = 0; i < call->input_count; i++) {
        lua_rawgeti(L, INPUT, i + 1);
        if (!(inputs[i] = rkl_to_tensor(L, -1)))
            RKL_MODULE_FAIL(L, "expected a tensor as input %d, got %s", i + 1,
                            RKL_VALUE(L, lua_gettop(L)));
        lua_pop(L, 1);
    }
    call->inputs = inputs;
}

static bool is_of_type(const rk_tensor *tensor, const rk_tensor *model, rk_dtype dtype) {
    if (!tensor || tensor->dtype != dtype) return false;
    const rk_device *has = rk_device_of(tensor), *wanted = rk_device_of(model);
    return has == wanted || (!tensor->storage && has->family == wanted->family);
}

/* Replaces the value on top of the stack with a new tensor. */
static rk_tensor *renew(lua_State *L, const rk_tensor *model, rk_dtype dtype) {
    lua_pop(L, 1);
    return rkl_new_tensor(L, rk_device_of(model), dtype);
}

/* A field that the layer fills. It is replaced if it is missing, of another type (as it is in many
 * saved models), or about to be `written` although it is the very tensor that came in. */
static rk_tensor *read_result(lua_State *L, const frame *state, int name, rk_dtype dtype,
                              bool written) {
    const rk_call *call = &state->call;
    const rk_tensor *model = rk_output_model(call);
    lua_pushvalue(L, state->fields[name].index);
    rk_tensor *result = rk_tensor_refresh(state->fields[name].tensor);
    bool usable = is_of_type(result, model, dtype);
    for (int i = 0; written && i < call->input_count; i++) usable &= result != call->inputs[i];
    if (usable) return result;
    result = renew(L, model, dtype);
    rkl_set_field(L, name);
    return result;
}

static const rk_tensor *read_target(lua_State *L, frame *state) {
    if (lua_type(L, THIRD) == LUA_TNUMBER) {
        state->target_number = lua_tonumber(L, THIRD);
        state->target = rk_host_view(&state->target_storage, &state->target_number, RK_DOUBLE, 1);
        return &state->target;
    }
    const rk_tensor *target = rkl_to_tensor(L, THIRD);
    if (!target && !lua_isnil(L, THIRD))
        RKL_MODULE_FAIL(L, "expected a tensor or a number as the target, got %s",
                        RKL_VALUE(L, THIRD));
    return target;
}

void rkl_read_module(lua_State *L, frame *state, bool forward) {
    rk_call *call = &state->call;
    const rk_layer *layer = call->layer = lua_touserdata(L, lua_upvalueindex(LAYER));
    if (!lua_istable(L, SELF))
        RKL_MODULE_FAIL(L, "expected a module, got %s: call the method with a colon",
                        RKL_VALUE(L, SELF));
    lua_settop(L, SCALE);
    luaL_checkstack(L, UPVALUES + LUA_MINSTACK, layer->name);
    rkl_enter(L);

    const purpose use = forward ? FOR_FORWARD : FOR_BACKWARD;
    __builtin_prefetch(lua_touserdata(L, INPUT));
    push_tensor_fields(L, state, use);
    read_settings(L, state, use);
    read_inputs(L, state);
    RK_EACH_SLOT(i, layer->params) {
        call->param[i] = read_tensor(L, state, PARAMS + i);
    }
    const rk_dtype dtype = rk_output_dtype(call);
    RK_EACH_SLOT(i, layer->buffers) {
        const rk_buffer *slot = &layer->buffers[i];
        call->buffer[i] =
            rk_buffer_is_transient(slot)
                ? read_result(L, state, BUFFERS + i, rk_buffer_dtype(slot, dtype), true)
                : read_tensor(L, state, BUFFERS + i);
    }
    call->target = layer->is_criterion ? read_target(L, state) : NULL;
    call->generator = layer->draws ? rkl_state_of(L)->generator : NULL;
    call->grad_output = NULL;
    call->grad_inputs = NULL;
    call->output = read_result(L, state, layer->is_criterion ? LOSS : OUTPUT, dtype, forward);
}

void rkl_read_state(lua_State *L, frame *state) {
    rk_call *call = &state->call;
    const rk_layer *layer = call->layer = lua_touserdata(L, lua_upvalueindex(LAYER));
    luaL_checkstack(L, UPVALUES + LUA_MINSTACK, layer->name);
    push_tensor_fields(L, state, FOR_PLAN);
    read_settings(L, state, FOR_PLAN);
    RK_EACH_SLOT(i, layer->params) {
        call->param[i] = read_tensor(L, state, PARAMS + i);
    }
    RK_EACH_SLOT(i, layer->buffers) {
        if (!rk_buffer_is_transient(&layer->buffers[i]))
            call->buffer[i] = read_tensor(L, state, BUFFERS + i);
    }
    rkl_read_grad_params(L, state);
}

void rkl_read_grad_params(lua_State *L, frame *state) {
    rk_call *call = &state->call;
    RK_EACH_SLOT(i, call->layer->params) {
        call->grad_param[i] = read_tensor(L, state, GRAD_PARAMS + i);
    }
}

/* `gradient` if it can hold the gradient of input `i`, or else NULL. */
static rk_tensor *usable_gradient(rk_tensor *gradient, const rk_call *call, int i) {
    const rk_tensor *input = call->inputs[i];
    const bool usable = is_of_type(gradient, input, input->dtype) && gradient != input &&
                        gradient != call->grad_output;
    return usable ? gradient : NULL;
}

static void fill_gradient_list(lua_State *L, const rk_call *call, rk_tensor **gradients) {
    for (int i = 0; i < call->input_count; i++) {
        lua_rawgeti(L, -1, i + 1);
        gradients[i] = usable_gradient(rkl_to_tensor(L, -1), call, i);
        if (!gradients[i]) gradients[i] = renew(L, call->inputs[i], call->inputs[i]->dtype);
        lua_rawseti(L, -2, i + 1);
    }
    for (int i = (int)lua_objlen(L, -1); i > call->input_count; i--) {
        lua_pushnil(L);
        lua_rawseti(L, -2, i);
    }
}

void rkl_push_grad_input(lua_State *L, frame *state) {
    rk_call *call = &state->call;
    rk_tensor **gradients = list_memory(L, (void *)state->grad_inputs, call->input_count);
    rk_tensor *held = rk_tensor_refresh(state->fields[GRAD_INPUT].tensor);
    lua_pushvalue(L, state->fields[GRAD_INPUT].index);
    if (!held && !lua_toboolean(L, -1) && call->layer->params[0].field) return;
    call->grad_inputs = gradients;
    if (call->layer->takes_list) {
        if (!lua_istable(L, -1) || lua_rawequal(L, -1, INPUT)) {
            lua_newtable(L);
            rkl_set_field(L, GRAD_INPUT);
        }
        fill_gradient_list(L, call, gradients);
    } else if (!(gradients[0] = usable_gradient(held, call, 0))) {
        gradients[0] = renew(L, call->inputs[0], call->inputs[0]->dtype);
        rkl_set_field(L, GRAD_INPUT);
    }
}
