/* Cuts CSV text into rows of cells: RFC 4180, and the ways in which real files depart from it. */
#include "rekindle/native/module.h"

#include <string.h>

enum { MAX_CELL_BYTES = 1 << 20, MAX_CELLS = 1 << 20 };

/* The stack of `split`. */
enum { AT_TEXT = 1, AT_DELIMITER, AT_QUOTE, AT_LINE, AT_IS_LAST, AT_ROWS, AT_ROW, AT_QUOTED };

typedef struct scanner {
    lua_State *L;
    const char *at, *end;
    const char *delimiter; /* a space stands for any run of spaces and tabs */
    size_t delimiter_length;
    char quote;    /* or 0 */
    bool is_last;  /* whether the file ends where the text does */
    bool is_plain; /* whether the row so far is printable ASCII, without double spaces */
    int64_t line;
    const char *fault;
} scanner;

static bool ends_line(char c) {
    return c == '\n' || c == '\r';
}

static bool is_blank(char c) {
    return c == ' ' || c == '\t';
}

static bool ends_cell(const scanner *s, const char *p) {
    if (p == s->end || ends_line(*p)) return true;
    if (*p != *s->delimiter) return *p == '\t' && *s->delimiter == ' ';
    return s->delimiter_length == 1 || strncmp(p, s->delimiter, s->delimiter_length) == 0;
}

static const char *after_padding(const scanner *s, const char *p) {
    while (is_blank(*p) && !ends_cell(s, p)) p++;
    return p;
}

/* Python on Windows often writes CR CR LF. */
static int line_end_length(const char *p) {
    return strncmp(p, "\r\r\n", 3) == 0 ? 3 : strncmp(p, "\r\n", 2) == 0 ? 2 : 1;
}

/* Whether the quoted cell has an escape at `p`: a doubled quote, or else a backslash. */
static bool escapes(const scanner *s, const char *p, bool by_backslash) {
    if (by_backslash) return *p == '\\' && (p[1] == s->quote || p[1] == '\\');
    return *p == s->quote && p[1] == s->quote;
}

/* The quote that closes the one at `s->at`, or the end of the text. */
static const char *closing_quote(const scanner *s, bool by_backslash) {
    const char *p = s->at + 1;
    for (; p < s->end; p++) {
        if (escapes(s, p, by_backslash))
            p++;
        else if (*p == s->quote)
            break;
    }
    return p;
}

static void check_plain(scanner *s, const char *first, const char *stop) {
    for (const char *p = first; p < stop; p++)
        if ((unsigned char)(*p - ' ') > '~' - ' ' || (*p == ' ' && p[1] == ' '))
            s->is_plain = false;
}

static void push_quoted(scanner *s, const char *close, bool by_backslash) {
    check_plain(s, s->at, close);
    if (is_blank(s->at[1]) || is_blank(close[-1])) s->is_plain = false;
    luaL_Buffer cell;
    luaL_buffinit(s->L, &cell);
    for (const char *p = s->at + 1; p < close; p++) {
        p += escapes(s, p, by_backslash);
        s->line += ends_line(*p) && line_end_length(p) == 1;
        luaL_addchar(&cell, *p);
    }
    luaL_pushresult(&cell);
    s->at = after_padding(s, close + 1);
}

/* Pushes the text from `s->at` to the first delimiter after `p`. */
static void push_bare(scanner *s, const char *p) {
    while (!ends_cell(s, p)) p++;
    const char *stop = p;
    while (stop > s->at && is_blank(stop[-1])) stop--;
    check_plain(s, s->at, stop);
    lua_pushlstring(s->L, s->at, stop - s->at);
    s->at = p;
}

/* Pushes the cell at `s->at`, moves past it, and returns whether it was quoted. Quotes that do not
 * enclose a whole cell are part of its text. */
static bool push_cell(scanner *s) {
    if (!s->quote || *s->at != s->quote) return push_bare(s, s->at), false;
    for (int by_backslash = 0; by_backslash <= 1; by_backslash++) {
        const char *close = closing_quote(s, by_backslash);
        if (close == s->end && !s->is_last && close - s->at <= MAX_CELL_BYTES)
            return push_bare(s, s->end), false; /* the row is read again with more text */
        if (close < s->end && ends_cell(s, after_padding(s, close + 1)))
            return push_quoted(s, close, by_backslash), true;
    }
    /* Files with tabs often have no quoting at all. In others a quote may hide a delimiter. */
    const char *close = *s->delimiter == '\t' ? s->at : closing_quote(s, false);
    const size_t length = close - s->at;
    if (close == s->end || memchr(s->at, '\n', length) || memchr(s->at, '\r', length))
        s->fault = "a quote is not closed: if quotes are ordinary text, set quote to false";
    return push_bare(s, close), false;
}

static void mark_quoted(lua_State *L, int column) {
    if (lua_gettop(L) < AT_QUOTED) {
        lua_createtable(L, column, 0);
        lua_pushvalue(L, AT_QUOTED);
        lua_setfield(L, AT_ROW, "quoted");
    }
    lua_pushboolean(L, true);
    lua_rawseti(L, AT_QUOTED, column);
}

/* Fills the table at AT_ROW, and returns the number of cells. */
static int read_cells(scanner *s) {
    const bool is_spaced = *s->delimiter == ' ';
    int width = 0;
    while (!s->fault) {
        if (is_spaced) s->at += strspn(s->at, " \t");
        if (is_spaced && (s->at == s->end || ends_line(*s->at))) break;
        const char *first = s->at = after_padding(s, s->at);
        const bool is_quoted = push_cell(s);
        lua_rawseti(s->L, AT_ROW, ++width);
        if (is_quoted) mark_quoted(s->L, width);
        if (s->at - first > MAX_CELL_BYTES) s->fault = "a cell passes 1 MB: is a quote not closed?";
        if (width > MAX_CELLS) s->fault = "the row has more than 1048576 cells";
        if (s->at == s->end || ends_line(*s->at)) break;
        s->at += is_spaced ? 1 : s->delimiter_length;
    }
    return width;
}

static void set_number(lua_State *L, const char *field, int64_t value) {
    lua_pushnumber(L, (double)value);
    lua_setfield(L, AT_ROW, field);
}

/* The scanner looks up to two bytes ahead, which the zero after any Lua string makes safe. */
static int split(lua_State *L) {
    size_t length = 0;
    const char *text = luaL_checklstring(L, AT_TEXT, &length);
    scanner s = {
        .L = L,
        .at = text,
        .end = text + length,
        .delimiter = luaL_checkstring(L, AT_DELIMITER),
        .quote = *luaL_checkstring(L, AT_QUOTE),
        .line = luaL_checkinteger(L, AT_LINE),
        .is_last = lua_toboolean(L, AT_IS_LAST),
    };
    s.delimiter_length = strlen(s.delimiter);
    luaL_argcheck(L, s.delimiter_length > 0, AT_DELIMITER, "empty");
    lua_settop(L, AT_IS_LAST);
    lua_newtable(L);
    const char *done = text;
    int64_t line = s.line;
    for (int count = 0, width = 0; done < s.end; done = s.at, line = ++s.line) {
        lua_createtable(L, width, 3);
        s.is_plain = true;
        width = read_cells(&s);
        if (s.fault || (!s.is_last && s.end - s.at < 3)) break;
        if (s.at < s.end) s.at += line_end_length(s.at);
        set_number(L, "line", line);
        set_number(L, "width", width);
        lua_pushboolean(L, s.is_plain);
        lua_setfield(L, AT_ROW, "is_plain");
        lua_settop(L, AT_ROW);
        lua_rawseti(L, AT_ROWS, ++count);
    }
    lua_settop(L, AT_ROWS);
    lua_pushnumber(L, (double)(done - text));
    lua_pushnumber(L, (double)line);
    lua_pushstring(L, s.fault);
    return 4;
}

void rkl_open_csv(lua_State *L) {
    static const luaL_Reg functions[] = {{"split_csv", split}, {NULL}};
    luaL_register(L, NULL, functions);
}
