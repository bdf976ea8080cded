/* Matches a call's arguments with the forms of a function, and runs the first that fits. */
#include "binding/form.h"

#include <math.h>
#include <string.h>

typedef struct matcher {
    lua_State *L;
    int count; /* of arguments */
    const rkl_form *form;
    rkl_args *args;
    int place[RKL_MOST_PARAMETERS]; /* of each parameter on the stack; 0 if it was left out */

    /* For the message: the furthest argument that failed, and the sorts that were tried on it. */
    int furthest;
    unsigned expected;
} matcher;

static bool to_number(lua_State *L, int at, double *value) {
    int is_number = 0;
    *value = lua_tonumberx(L, at, &is_number);
    return is_number;
}

static void store_number(rkl_args *args, const rkl_parameter *p, double value) {
    if (p->sort == RKL_NUMBER)
        args->number[p->entry] = value;
    else if (p->sort == RKL_INTEGER)
        args->integer[p->entry] = rk_truncate(value) - p->origin;
    else if (isnan(value))
        args->dim[p->entry] = RKL_NO_DIM;
    else
        args->dim[p->entry] = (int)rk_max(-1000000, rk_min(rk_truncate(value), 1000000)) - 1;
}

static int take_sizes(const matcher *m, int at) {
    rk_shape *sizes = &m->args->sizes;
    if (rkl_to_sizes(m->L, at, sizes)) return 1;
    double size = 0;
    for (sizes->ndim = 0; at + sizes->ndim <= m->count; sizes->ndim++) {
        if (!to_number(m->L, at + sizes->ndim, &size) || isnan(size)) break;
        if (sizes->ndim < RK_MAX_DIMS) sizes->size[sizes->ndim] = rk_truncate(size);
    }
    return sizes->ndim;
}

/* Returns how many arguments from `at` the parameter takes; 0 if it cannot. */
static int take(const matcher *m, const rkl_parameter *p, int at) {
    lua_State *L = m->L;
    rkl_args *args = m->args;
    double value = 0;
    switch (p->sort) {
    case RKL_TENSOR: return (args->tensor[p->entry] = rkl_to_tensor(L, at)) != NULL;
    case RKL_STORAGE: return (args->storage[p->entry] = rkl_to_storage(L, at)) != NULL;
    case RKL_GENERATOR: return (args->generator = rkl_to(L, at, &rkl_generator)) != NULL;
    case RKL_SIZES: return take_sizes(m, at);
    case RKL_BOOLEAN: args->flag[p->entry] = lua_toboolean(L, at); return lua_isboolean(L, at);
    case RKL_TEXT:
        if (lua_type(L, at) != LUA_TSTRING) return 0;
        args->text[p->entry] = lua_tostring(L, at);
        return 1;
    case RKL_LIST:
    case RKL_ANY: args->slot[p->entry] = at; return p->sort == RKL_ANY || lua_istable(L, at);
    default:
        if (!to_number(L, at, &value) || (isnan(value) && p->sort != RKL_NUMBER)) return 0;
        store_number(args, p, value);
        return 1;
    }
}

static void note_failure(matcher *m, int at, unsigned sorts) {
    if (at > m->furthest) m->expected = 0;
    if (at >= m->furthest) m->expected |= sorts;
    m->furthest = (int)rk_max(m->furthest, at);
}

/* Whether the parameters from `index` on can take the arguments from `at` on. */
static bool fits(matcher *m, int index, int at) {
    for (; index < m->form->count; index++) {
        const rkl_parameter *p = &m->form->parameter[index];
        const int taken = at <= m->count ? take(m, p, at) : 0;
        if (taken > 0) {
            m->place[index] = at;
            if (!p->optional) {
                at += taken;
                continue;
            }
            if (fits(m, index + 1, at + taken)) return true;
        } else if (p->sort != RKL_GENERATOR) {
            note_failure(m, at, 1U << p->sort);
        }
        if (!p->optional) return false;
        m->place[index] = 0;
        const bool has_own_place = p->stand_in == RKL_NONE && p->sort != RKL_GENERATOR;
        if (has_own_place && at <= m->count && lua_isnil(m->L, at)) at++;
    }
    if (at <= m->count) note_failure(m, at, 0);
    return at > m->count;
}

static rk_tensor model_for_results(const matcher *m) {
    for (int i = 0; i < m->form->count; i++) {
        const rkl_parameter *p = &m->form->parameter[i];
        if (m->place[i] == 0 || p->stand_in > RKL_NEW) continue;
        const rk_tensor *model = p->sort == RKL_TENSOR ? m->args->tensor[p->entry] : NULL;
        if (p->sort == RKL_LIST) {
            lua_rawgeti(m->L, m->place[i], 1);
            model = rkl_to_tensor(m->L, -1);
            lua_pop(m->L, 1);
        }
        if (model) return rk_empty_like(model);
    }
    const rkl_state *state = rkl_state_of(m->L);
    return rk_empty(state->device, state->dtype);
}

static rk_tensor *stand_in(matcher *m, int index) {
    const rkl_stand_in wanted = m->form->parameter[index].stand_in;
    if (wanted == RKL_NONE) return NULL;
    if (wanted == RKL_SELF) return m->args->tensor[0];
    rk_tensor model = model_for_results(m);
    if (wanted != RKL_NEW) model.dtype = wanted == RKL_NEW_BYTE ? RK_BYTE : RK_LONG;
    rk_tensor *made = rkl_new_like(m->L, &model);
    m->place[index] = lua_gettop(m->L);
    return made;
}

static void fill_in(matcher *m, int index) {
    const rkl_parameter *p = &m->form->parameter[index];
    rkl_args *args = m->args;
    switch (p->sort) {
    case RKL_TENSOR: args->tensor[p->entry] = stand_in(m, index); break;
    case RKL_STORAGE: args->storage[p->entry] = NULL; break;
    case RKL_GENERATOR: args->generator = rkl_state_of(m->L)->generator; break;
    case RKL_SIZES: args->sizes.ndim = 0; break;
    case RKL_BOOLEAN: args->flag[p->entry] = p->fallback != 0; break;
    case RKL_TEXT: args->text[p->entry] = *p->text ? p->text : NULL; break;
    case RKL_LIST:
    case RKL_ANY: args->slot[p->entry] = 0; break;
    default: store_number(args, p, p->fallback);
    }
}

static rk_status attempt(const matcher *m, int top) {
    lua_settop(m->L, top);
    return m->form->row->function(m->args);
}

static int run(matcher *m, const char *name) {
    lua_State *L = m->L;
    const rkl_form *form = m->form;
    for (int i = 0; i < form->count; i++) {
        if (m->place[i] == 0) fill_in(m, i);
        if (form->parameter[i].sort == RKL_SIZES)
            RKL_RUN(L, name, rk_shape_check_rank(m->args->sizes.ndim));
    }
    m->args->variant = form->row->variant;
    const int top = lua_gettop(L);
    RKL_RUN(L, name, attempt(m, top));
    int results = lua_gettop(L) - top;
    if (results > 0) return results;
    for (int i = 0; i < form->count; i++) {
        if (!form->parameter[i].returned) continue;
        lua_pushvalue(L, m->place[i]);
        results++;
    }
    return results;
}

static int refuse(const matcher *m, const char *name) {
    static const char *const phrase[RKL_SORT_COUNT] = {
        "a tensor", "a storage", "a number",    "a whole number", "a dimension", "a boolean",
        "a string", "sizes",     "a generator", "a table",        "a value",
    };
    const rk_text value = rkl_describe(m->L, m->furthest);
    if (m->expected == 0)
        return luaL_error(m->L, "%s: argument %d (%s) is not expected", name, m->furthest,
                          value.text);
    int pieces = 0;
    for (int sort = 0; sort < RKL_SORT_COUNT; sort++)
        if (m->expected >> sort & 1)
            lua_pushfstring(m->L, pieces++ > 0 ? " or %s" : "%s", phrase[sort]);
    lua_concat(m->L, pieces);
    return luaL_error(m->L, "%s: expected %s as argument %d, got %s", name, lua_tostring(m->L, -1),
                      m->furthest, value.text);
}

int rkl_dispatch(lua_State *L) {
    const rkl_overloads *all = lua_touserdata(L, lua_upvalueindex(1));
    rkl_enter(L);
    rkl_args args;
    args.L = L;
    matcher m = {.L = L, .count = lua_gettop(L), .args = &args};
    while (m.count > 0 && lua_isnil(L, m.count)) m.count--;
    for (m.form = all->form; m.form < all->form + all->count; m.form++)
        if (fits(&m, 0, 1)) return run(&m, all->name);
    return refuse(&m, all->name);
}
