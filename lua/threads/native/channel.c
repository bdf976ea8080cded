/* A channel carries strings between threads, in order. A message is addressed to one reader, by a
 * number from 1, or to whichever asks first. Each address holds a limited number of messages. */
#include "threads/native/monitor.h"

#include <stdlib.h>
#include <string.h>

enum { ANYONE };

typedef struct message {
    struct message *next;
    int address;
    size_t length;
    char bytes[];
} message;

typedef struct channel {
    rkt_object object;
    message *first;
    int capacity;
    bool closed;
} channel;

static const rkt_class channel_class;

static bool is_full(const channel *self, int address) {
    int count = 0;
    for (const message *m = self->first; m; m = m->next) count += m->address == address;
    return count >= self->capacity;
}

/* The link to the first message for this reader, or the one at the end. */
static message **find(channel *self, int reader) {
    message **link = &self->first;
    while (*link && (*link)->address != reader && (*link)->address != ANYONE) link = &(*link)->next;
    return link;
}

static int put(lua_State *L) {
    channel *self = rkl_check(L, 1, &channel_class.kind);
    size_t length;
    const char *bytes = luaL_checklstring(L, 2, &length);
    const int address = luaL_optint(L, 3, ANYONE);
    message *letter = malloc(sizeof *letter + length);
    if (!letter) return luaL_error(L, "threads: out of memory");
    *letter = (message){.address = address, .length = length};
    memcpy(letter->bytes, bytes, length);

    rkt_lock();
    bool ok = true;
    while (ok && !self->closed && is_full(self, address)) ok = rkt_wait(L, &self->object);
    const bool accepted = ok && !self->closed;
    if (accepted) {
        message **end = &self->first;
        while (*end) end = &(*end)->next;
        *end = letter;
        rkt_notify(&self->object);
    } else {
        free(letter);
    }
    rkt_unlock_or_raise(L, ok);
    lua_pushboolean(L, accepted);
    return 1;
}

static int take(lua_State *L) {
    channel *self = rkl_check(L, 1, &channel_class.kind);
    const int reader = luaL_optint(L, 2, ANYONE);
    rkt_lock();
    bool ok = true;
    while (ok && !self->closed && !*find(self, reader)) ok = rkt_wait(L, &self->object);
    message **link = find(self, reader), *letter = ok ? *link : NULL;
    if (letter) {
        *link = letter->next;
        rkt_notify(&self->object);
    }
    rkt_unlock_or_raise(L, ok);
    if (!letter) return 0;
    lua_pushlstring(L, letter->bytes, letter->length);
    free(letter);
    return 1;
}

static int has_room(lua_State *L) {
    const channel *self = rkl_check(L, 1, &channel_class.kind);
    const int address = luaL_optint(L, 2, ANYONE);
    rkt_lock();
    const bool full = is_full(self, address);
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
    for (message *m = ((channel *)object)->first, *next; m; m = next) {
        next = m->next;
        free(m);
    }
}

static const luaL_Reg methods[] = {
    {"put", put}, {"take", take}, {"has_room", has_room}, {"close", close_channel}, {NULL}};
static const rkt_class channel_class = {
    {"threads.Queue", rkt_release}, sizeof(channel), methods, destroy};

int rkt_channel(lua_State *L) {
    const int capacity = luaL_optint(L, 2, 0);
    channel *self = rkt_open(L, &channel_class);
    if (capacity) self->capacity = capacity;
    return 1;
}
