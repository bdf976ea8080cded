/* A channel carries strings between threads. A message is addressed to one reader, by a number from
 * 1, or to whichever asks first. Each address holds a limited number of messages, in order. */
#include "threads/native/monitor.h"

#include <stdlib.h>
#include <string.h>

enum { ANYONE };

typedef struct message {
    struct message *next;
    size_t length;
    char bytes[];
} message;

typedef struct mailbox {
    message *first, *last;
    int64_t count;
} mailbox;

typedef struct channel {
    rkt_object object;
    mailbox *boxes; /* by address */
    int readers;
    double capacity;
    bool closed;
} channel;

static const rkt_class channel_class;

static void append(mailbox *box, message *item) {
    if (box->first)
        box->last->next = item;
    else
        box->first = item;
    box->last = item;
    box->count++;
}

/* NULL if there is none. */
static message *remove_first(mailbox *box) {
    message *item = box->first;
    if (!item) return NULL;
    box->first = item->next;
    box->count--;
    return item;
}

static bool is_full(const channel *self, const mailbox *box) {
    return (double)box->count >= self->capacity;
}

/* The mailbox of the optional address at `index`. */
static mailbox *check_address(lua_State *L, const channel *self, int index) {
    const lua_Integer address = luaL_optinteger(L, index, ANYONE);
    luaL_argcheck(L, address >= ANYONE && address <= self->readers, index, "no such reader");
    return &self->boxes[address];
}

static int put(lua_State *L) {
    channel *self = rkl_check(L, 1, &channel_class.kind);
    size_t length;
    const char *bytes = luaL_checklstring(L, 2, &length);
    mailbox *box = check_address(L, self, 3);
    message *item = malloc(sizeof *item + length);
    if (!item) return luaL_error(L, "threads: out of memory");
    *item = (message){.length = length};
    memcpy(item->bytes, bytes, length);

    rkt_lock();
    bool ok = true;
    while (ok && !self->closed && is_full(self, box)) ok = rkt_wait(L, &self->object);
    const bool accepted = ok && !self->closed;
    if (accepted) {
        append(box, item);
        rkt_notify(&self->object);
    } else {
        free(item);
    }
    rkt_unlock_or_raise(L, ok);
    lua_pushboolean(L, accepted);
    return 1;
}

static int take(lua_State *L) {
    channel *self = rkl_check(L, 1, &channel_class.kind);
    mailbox *own = check_address(L, self, 2), *common = &self->boxes[ANYONE];
    rkt_lock();
    bool ok = true;
    while (ok && !self->closed && !own->first && !common->first) ok = rkt_wait(L, &self->object);
    message *item = ok ? remove_first(own->first ? own : common) : NULL;
    if (item) rkt_notify(&self->object);
    rkt_unlock_or_raise(L, ok);
    if (!item) return 0;
    lua_pushlstring(L, item->bytes, item->length);
    free(item);
    return 1;
}

static int has_room(lua_State *L) {
    const channel *self = rkl_check(L, 1, &channel_class.kind);
    const mailbox *box = check_address(L, self, 2);
    rkt_lock();
    const bool full = is_full(self, box);
    rkt_unlock();
    lua_pushboolean(L, !full);
    return 1;
}

static int close_channel(lua_State *L) {
    channel *self = rkl_check(L, 1, &channel_class.kind);
    rkt_lock();
    self->closed = true;
    rkt_notify(&self->object);
    rkt_unlock();
    return 0;
}

static void destroy(void *object) {
    const channel *self = object;
    for (int address = ANYONE; self->boxes && address <= self->readers; address++)
        while (self->boxes[address].first) free(remove_first(&self->boxes[address]));
    free(self->boxes);
}

static const luaL_Reg methods[] = {
    {"put", put}, {"take", take}, {"has_room", has_room}, {"close", close_channel}, {NULL}};
static const rkt_class channel_class = {
    {"threads.Queue", rkt_release}, sizeof(channel), methods, destroy};

int rkt_new_channel(lua_State *L) {
    const double capacity = luaL_checknumber(L, 1);
    const int readers = luaL_optint(L, 2, 0);
    luaL_argcheck(L, readers >= 0, 2, "expected a number of readers");
    channel *self = rkt_new(L, &channel_class);
    self->capacity = capacity;
    self->readers = readers;
    self->boxes = calloc((size_t)readers + 1, sizeof *self->boxes);
    return self->boxes ? 1 : luaL_error(L, "threads: out of memory");
}

int rkt_open_channel(lua_State *L) {
    luaL_checknumber(L, 1);
    rkt_open(L, &channel_class);
    return 1;
}
