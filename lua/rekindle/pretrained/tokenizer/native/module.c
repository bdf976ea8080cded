/* rekindle.tokens: pipelines as Lua sees them. types/rekindle describes it. Ids here count from 0
 * in the steps' tables, as in a tokenizer's files, and from 1 everywhere else. */
#include "pipeline.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define PIPELINE "rekindle.tokens.Pipeline"

enum { MOST_STEPS = 200, LONGEST_TEXT = 1 << 28, MOST_GROWTH = 64, LARGE_BUFFER = 1 << 22 };

text check_text(lua_State *L, int index) {
    size_t length = 0;
    const uint8_t *bytes = (const uint8_t *)luaL_checklstring(L, index, &length);
    if (length > LONGEST_TEXT) luaL_error(L, "the text is longer than 256 MB");
    const size_t valid = valid_length(bytes, length);
    if (valid < length) {
        /* luaL_error would put a line of this package before the message. */
        lua_pushfstring(L, "the text is not valid UTF-8 at byte %d", (int)valid + 1);
        lua_error(L);
    }
    return (text){bytes, length};
}

/* While a pipeline is set up, this place on the stack has the table of the strings it keeps. */
enum { KEPT = 3 };

text text_field(lua_State *L, const char *name) {
    lua_getfield(L, -1, name);
    if (lua_isnil(L, -1)) {
        lua_pop(L, 1);
        return (text){(const uint8_t *)"", 0};
    }
    const text value = check_text(L, -1);
    lua_rawseti(L, KEPT, (int)lua_objlen(L, KEPT) + 1);
    return value;
}

bool flag_field(lua_State *L, const char *name) {
    lua_getfield(L, -1, name);
    const bool value = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return value;
}

uint32_t number_field(lua_State *L, const char *name) {
    lua_getfield(L, -1, name);
    const uint32_t value = luaL_optinteger(L, -1, NONE);
    lua_pop(L, 1);
    return value;
}

int choice_field(lua_State *L, const char *name, const char *const choices[]) {
    lua_getfield(L, -1, name);
    const int value = luaL_checkoption(L, -1, NULL, choices);
    lua_pop(L, 1);
    return value;
}

/* The last step of a pipeline without a model. */
static void push_text(step *self, text result) {
    lua_pushlstring(self->owner->L, (const char *)result.bytes, result.length);
    lua_replace(self->owner->L, -2);
}

static void set_up_step(step *self, lua_State *L) {
    const step_kind *const lists[] = {normalizer_kinds, splitter_kinds, model_kinds};
    const char *name = (const char *)text_field(L, "kind").bytes;
    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        for (const step_kind *kind = lists[i]; kind->name; kind++) {
            if (strcmp(kind->name, name) != 0) continue;
            self->run = kind->run;
            if (kind->set_up) kind->set_up(self, L);
            return;
        }
    luaL_error(L, "there is no step '%s'", name);
}

static int new_pipeline(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    const int count = (int)lua_objlen(L, 1);
    if (count > MOST_STEPS) return luaL_error(L, "it has more than %d steps", MOST_STEPS);
    const size_t size = sizeof(pipeline) + (count + 1) * sizeof(step);
    pipeline *self = memset(lua_newuserdata(L, size), 0, size);
    self->L = L, self->step_count = count;
    luaL_setmetatable(L, PIPELINE);
    lua_newtable(L);
    lua_pushvalue(L, KEPT);
    lua_setfenv(L, 2);
    for (int i = 0; i < count; i++) {
        self->steps[i].owner = self;
        lua_rawgeti(L, 1, i + 1);
        set_up_step(&self->steps[i], L);
        lua_pop(L, 1);
    }
    self->steps[count] = (step){push_text, self};
    lua_settop(L, 2);
    return 1;
}

static void release(buffer *array, size_t least) {
    if (array->capacity < least) return;
    free(array->data);
    *array = (buffer){0};
}

/* Frees those buffers of `least` bytes or more that hold nothing between calls. */
static void release_scratch(pipeline *self, size_t least) {
    buffer *all[] = {&self->ids,     &self->offsets, &self->input_origins,
                     &self->scratch, &self->queue,   &self->window};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) release(all[i], least);
    for (int i = 0; i < self->step_count; i++) {
        release(&self->steps[i].bytes, least);
        release(&self->steps[i].origins, least);
    }
}

static int free_pipeline(lua_State *L) {
    pipeline *self = luaL_checkudata(L, 1, PIPELINE);
    release_scratch(self, 0);
    for (int i = 0; i < self->step_count; i++) {
        pcre2_code_free(self->steps[i].regex);
        free(self->steps[i].trie.entries);
        free(self->steps[i].table.data);
    }
    const model *words = &self->model;
    void *all[] = {words->trie.entries,   words->spellings.entries, words->merges.entries,
                   words->spelled.data,   words->scores.data,       self->cache_slots.data,
                   self->cache_words.data};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) free(all[i]);
    pcre2_match_data_free(self->match);
    pcre2_match_context_free(self->match_context);
    pcre2_jit_stack_free(self->match_stack);
    ubrk_close(self->graphemes);
    /* Another object's finalizer may still call it, and then finds a pipeline without steps. */
    *self = (pipeline){0};
    self->steps[0] = (step){push_text, self};
    return 0;
}

/* Sends the text at index 2 through the pipeline at index 1. Leaves a string on the stack: the
 * result, if there is no model. */
static pipeline *run(lua_State *L, bool wants_offsets, bool matches_special) {
    pipeline *self = luaL_checkudata(L, 1, PIPELINE);
    text input = check_text(L, 2);
    self->L = L, self->count = 0;
    self->wants_offsets = wants_offsets, self->matches_special = matches_special;
    self->length_limit = MOST_GROWTH * (input.length + MOST_GROWTH);
    if (self->length_limit > INT32_MAX) self->length_limit = INT32_MAX;
    if (wants_offsets || self->always_tracks_origins) {
        span *origins = reserve(self, &self->input_origins, input.length * sizeof *origins);
        for (size_t start = 0, end = 0; start < input.length; start = end) {
            next_character(input.bytes, &end);
            for (size_t i = start; i < end; i++) origins[i] = (span){start, end};
        }
        input.origins = origins;
    }
    lua_pushliteral(L, "");
    if (input.length > 0) self->steps[0].run(self->steps, input);
    return self;
}

static int rewrite(lua_State *L) {
    release_scratch(run(L, false, false), LARGE_BUFFER);
    return 1;
}

/* Pushes a list of every `stride`th number from `first`, each plus `addend`. */
static void push_list(lua_State *L, const buffer *numbers, size_t count, int first, int stride,
                      int addend) {
    lua_createtable(L, (int)count, 0);
    for (size_t i = 0; i < count; i++) {
        lua_pushnumber(L, ((const uint32_t *)numbers->data)[first + i * stride] + addend);
        lua_rawseti(L, -2, (int)i + 1);
    }
}

static int encode(lua_State *L) {
    const bool wants_offsets = lua_toboolean(L, 3);
    pipeline *self = run(L, wants_offsets, !lua_toboolean(L, 4));
    push_list(L, &self->ids, self->count, 0, 1, 1);
    if (wants_offsets) {
        push_list(L, &self->offsets, self->count, 0, 2, 1);
        push_list(L, &self->offsets, self->count, 1, 2, 0);
    }
    release_scratch(self, LARGE_BUFFER);
    return wants_offsets ? 3 : 1;
}

static int find_id(lua_State *L) {
    const pipeline *self = luaL_checkudata(L, 1, PIPELINE);
    const uint32_t id = token_id(&self->model, check_text(L, 2));
    id == NONE ? lua_pushnil(L) : lua_pushnumber(L, id + 1);
    return 1;
}

static int find_token(lua_State *L) {
    const model *words = &((const pipeline *)luaL_checkudata(L, 1, PIPELINE))->model;
    const double id = luaL_checknumber(L, 2) - 1;
    const bool is_whole = id >= 0 && id < NONE && id == (uint32_t)id;
    const entry *found = is_whole ? map_find(&words->spellings, 0, (uint32_t)id) : NULL;
    if (found)
        lua_pushlstring(L, (const char *)words->spelled.data + found->value, found->id);
    else
        lua_pushnil(L);
    return 1;
}

static int repair(lua_State *L) {
    size_t length = 0;
    const uint8_t *bytes = (const uint8_t *)luaL_checklstring(L, 1, &length);
    luaL_Buffer result;
    luaL_buffinit(L, &result);
    for (size_t at = 0; at < length;) {
        const size_t valid = valid_length(bytes + at, length - at);
        luaL_addlstring(&result, (const char *)bytes + at, valid);
        at += valid;
        if (at == length) break;
        U8_FWD_1(bytes, at, length);
        luaL_addstring(&result, "\xEF\xBF\xBD");
    }
    luaL_pushresult(&result);
    return 1;
}

static int base64(lua_State *L) {
    size_t length = 0;
    const uint8_t *bytes = (const uint8_t *)luaL_checklstring(L, 1, &length);
    const size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    char *room = lua_newuserdata(L, size);
    lua_pushstring(L, sodium_bin2base64(room, size, bytes, length, sodium_base64_VARIANT_ORIGINAL));
    return 1;
}

int luaopen_rekindle_tokens(lua_State *L);

int luaopen_rekindle_tokens(lua_State *L) {
    static const luaL_Reg methods[] = {
        {"encode", encode}, {"rewrite", rewrite}, {"id", find_id}, {"token", find_token}, {NULL}};
    static const luaL_Reg functions[] = {
        {"pipeline", new_pipeline}, {"repair", repair}, {"base64", base64}, {NULL}};
    luaL_newmetatable(L, PIPELINE);
    lua_pushcfunction(L, free_pipeline);
    lua_setfield(L, -2, "__gc");
    luaL_newlib(L, methods);
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
