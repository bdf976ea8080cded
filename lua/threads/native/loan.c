/* Handing an object itself to another state. `lend` takes a reference and gives a ticket, which
 * can travel in a message; `claim` trades the ticket, once, for the object. */
#include "binding/call.h"
#include "binding/objects.h"
#include "tensor/tensor.h"
#include "threads/native/monitor.h"

typedef struct loan {
    rkt_object object; /* its id is the ticket, and holds one reference until the claim */
    rk_tensor *tensor;
    rk_storage *storage;
    rkt_object *shared;
    bool claimed;
} loan;

static void destroy(void *object) {
    const loan *self = object;
    rk_tensor_release(self->tensor);
    if (self->storage) rk_storage_release(self->storage);
    if (self->shared) rkt_release(self->shared);
}

static const luaL_Reg no_methods[] = {{NULL}};
static const rkt_class loan_class = {
    {"shared value", rkt_release}, sizeof(loan), no_methods, destroy};

/* Takes the reference from the handle on top of the stack, and pops that. */
static void take_from_handle(lua_State *L) {
    rkl_to_handle(L, -1)->object = NULL;
    lua_pop(L, 1);
}

int rkt_lend(lua_State *L) {
    rk_tensor *tensor = rkl_to_tensor(L, 1);
    rk_storage *storage = rkl_to_storage(L, 1);
    rkt_object *shared = rkt_to_object(L, 1);
    luaL_argcheck(L, tensor || storage || shared, 1, "cannot be shared");
    loan *self = rkt_new(L, &loan_class);
    if ((self->tensor = tensor)) rk_tensor_retain(tensor);
    if ((self->storage = storage)) rk_storage_retain(storage);
    if ((self->shared = shared)) rkt_retain(shared);
    take_from_handle(L);
    lua_pushnumber(L, (double)self->object.id);
    return 1;
}

int rkt_claim(lua_State *L) {
    luaL_checknumber(L, 1);
    rkl_enter(L);
    loan *self = rkt_open(L, &loan_class);
    if (__atomic_exchange_n(&self->claimed, true, __ATOMIC_RELAXED))
        return luaL_error(L, "threads: a shared value can be loaded only once");
    rkt_release(self);

    const rk_storage *memory = self->tensor ? self->tensor->storage : self->storage;
    if (memory) rk_memory_adopt(memory->device, memory->size * rk_dtype_size(memory->dtype));
    if (self->tensor) rkl_push_tensor(L, self->tensor);
    if (self->storage) rkl_push_storage(L, self->storage);
    if (self->shared) rkt_push(L, self->shared);
    lua_insert(L, -2);
    take_from_handle(L);
    rkt_release(self);
    return 1;
}
