#include "graph/native/dot.h"

#include "base/heap.h"
#include "graph/dot.h"

#include <string.h>

enum { MAX_CAPTIONS = 64 };

/* Pops a string, which the table that it came from keeps alive. */
static const char *pop_text(lua_State *L) {
    const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : NULL;
    lua_pop(L, 1);
    return text;
}

/* These three read the table on top of the stack. */

static const char *text_at(lua_State *L, int index) {
    lua_rawgeti(L, -1, index);
    return pop_text(L);
}

static const char *text_field(lua_State *L, const char *field) {
    lua_pushstring(L, field);
    lua_rawget(L, -2);
    return pop_text(L);
}

static int integer_at(lua_State *L, int index) {
    lua_rawgeti(L, -1, index);
    const int value = (int)lua_tointeger(L, -1);
    lua_pop(L, 1);
    return value;
}

static bool is(const char *text, const char *word) {
    return text && strcmp(text, word) == 0;
}

static rk_caption read_caption(lua_State *L) {
    static const char *const looks[] = {"plain", "learns", "merges", "frozen",
                                        "block", "input",  "output", "port"};
    rk_caption caption = {0};
    if (!lua_istable(L, -1)) return caption;
    const char *look = text_field(L, "look");
    for (rk_dot_look i = RK_DOT_PLAIN; i <= RK_DOT_PORT; i++)
        if (is(look, looks[i])) caption.look = i;
    caption.fill = text_field(L, "fill");
    caption.title = text_field(L, "title");
    caption.badge = text_field(L, "badge");
    caption.detail = text_field(L, "detail");
    caption.tag = text_field(L, "tag");
    caption.size = text_field(L, "size");
    return caption;
}

/* A statement whose items from the third on are captions. */
static void write_captioned(lua_State *L, FILE *stream, const char *kind) {
    rk_caption captions[MAX_CAPTIONS];
    int count = 0;
    for (; count < MAX_CAPTIONS && count + 2 < (int)lua_objlen(L, -1); count++, lua_pop(L, 1)) {
        lua_rawgeti(L, -1, count + 3);
        captions[count] = read_caption(L);
    }
    if (count == 0) return;
    if (is(kind, "box")) rk_dot_box(stream, integer_at(L, 2), captions, count);
    if (is(kind, "frame")) rk_dot_frame(stream, integer_at(L, 2), captions);
    if (is(kind, "legend")) rk_dot_legend(stream, captions, count);
}

static void write_statement(lua_State *L, FILE *stream) {
    const char *kind = text_at(L, 1);
    if (is(kind, "edge"))
        rk_dot_edge(stream, integer_at(L, 2), integer_at(L, 3), text_at(L, 4), text_at(L, 5));
    else if (is(kind, "short_edge"))
        rk_dot_short_edge(stream, integer_at(L, 2), integer_at(L, 3), text_at(L, 4));
    else if (is(kind, "tie"))
        rk_dot_tie(stream, integer_at(L, 2), integer_at(L, 3));
    else if (is(kind, "order"))
        rk_dot_order(stream, integer_at(L, 2), integer_at(L, 3));
    else if (is(kind, "end"))
        rk_dot_end(stream);
    else if (is(kind, "attribute") && text_at(L, 3) && text_at(L, 4))
        rk_dot_attribute(stream, integer_at(L, 2), text_at(L, 3), text_at(L, 4));
    else
        write_captioned(L, stream, kind);
}

/* No argument error is raised while the stream is open. */
int rkl_to_dot(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    const char *title = luaL_optstring(L, 2, NULL), *direction = luaL_optstring(L, 3, NULL);
    const int count = (int)lua_objlen(L, 1);
    RK_AUTO_FREE char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (!stream) return luaL_error(L, "not enough memory");
    rk_dot_begin(stream, title, direction);
    for (int i = 1; i <= count; i++, lua_pop(L, 1)) {
        lua_rawgeti(L, 1, i);
        if (lua_istable(L, -1)) write_statement(L, stream);
    }
    rk_dot_end(stream);
    const bool is_whole = !ferror(stream);
    if (fclose(stream) != 0 || !is_whole) return luaL_error(L, "not enough memory");
    lua_pushlstring(L, text, length);
    return 1;
}
