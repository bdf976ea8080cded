/* Parses rows, and makes their Lua functions. */
#include "binding/form.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct word {
    const char *name;
    rkl_parameter meaning;
    const char *in_method; /* the word that it means there, if another */
} word;

#define RESULT(made)                                                                               \
    { RKL_TENSOR, made, .optional = true, .returned = true }

static const word words[] = {
    {"tensor", {RKL_TENSOR}},
    {"self", {RKL_TENSOR, .returned = true}},
    {"out", RESULT(RKL_NEW)},
    {"mask", RESULT(RKL_NEW_BYTE)},
    {"indices", RESULT(RKL_NEW_LONG)},
    {"inout", RESULT(RKL_NEW), "self"},
    {"source", {RKL_TENSOR}, "own source"},
    {"own source", {RKL_TENSOR, RKL_SELF, .optional = true}},
    {"storage", {RKL_STORAGE}},
    {"number", {RKL_NUMBER}},
    {"integer", {RKL_INTEGER}},
    {"index", {RKL_INTEGER, .origin = 1}},
    {"dim", {RKL_DIM, .origin = 1, .fallback = NAN}},
    {"boolean", {RKL_BOOLEAN}},
    {"text", {RKL_TEXT}},
    {"sizes", {RKL_SIZES}},
    {"generator", {RKL_GENERATOR, .optional = true}},
    {"list", {RKL_LIST}},
    {"any", {RKL_ANY}},
};

static const word *find_word(const char *name, size_t length, bool method) {
    for (const word *w = words; w < words + RK_LENGTH(words); w++) {
        if (strlen(w->name) != length || memcmp(w->name, name, length) != 0) continue;
        if (!method || !w->in_method) return w;
        return find_word(w->in_method, strlen(w->in_method), false);
    }
    return NULL;
}

static void set_default(rkl_parameter *p, const char *value, size_t length) {
    snprintf(p->text, sizeof p->text, "%.*s", (int)length, value);
    p->fallback = p->sort == RKL_BOOLEAN ? *value == 't' : strtod(value, NULL);
}

static void parse(lua_State *L, rkl_form *form, const rkl_row *row, bool method) {
    int used[RKL_SORT_COUNT] = {0};
    *form = (rkl_form){.row = row};
    for (const char *at = row->signature; *at; at += strspn(at, " ")) {
        form->ignores_rest = strcmp(at, "...") == 0;
        if (form->ignores_rest) return;
        const size_t length = strcspn(at, " "), name_length = strcspn(at, " =?");
        const word *found = find_word(at, name_length, method);
        if (!found || form->count == RKL_MOST_PARAMETERS) {
            luaL_error(L, "the signature of %s is malformed at \"%s\"", row->name, at);
            return;
        }
        rkl_parameter *p = &form->parameter[form->count++];
        *p = found->meaning;
        p->entry = used[p->sort == RKL_ANY ? RKL_LIST : p->sort]++;
        p->optional |= name_length < length;
        if (at[name_length] == '=') set_default(p, at + name_length + 1, length - name_length - 1);
        at += length;
    }
}

static bool appears(const rkl_row *row, rkl_place place) {
    return row->place == place ||
           (row->place == RKL_BOTH && (place == RKL_FUNCTION || place == RKL_METHOD));
}

static void set_function(lua_State *L, const rkl_row *rows, int count, rkl_place place,
                         const char *prefix) {
    size_t forms = 0;
    for (int i = 0; i < count; i++) forms += appears(&rows[i], place);
    if (forms == 0) return;
    rkl_overloads *all = lua_newuserdata(L, sizeof *all + forms * sizeof(rkl_form));
    *all = (rkl_overloads){.count = 0};
    snprintf(all->name, sizeof all->name, "%s%s", prefix, rows->name);
    for (int i = 0; i < count; i++)
        if (appears(&rows[i], place))
            parse(L, &all->form[all->count++], &rows[i], place == RKL_METHOD);
    lua_pushcclosure(L, rkl_dispatch, 1);
    lua_setfield(L, -2, rows->name);
}

void rkl_set_rows(lua_State *L, const rkl_row *rows, int count, rkl_place place,
                  const char *prefix) {
    for (int first = 0, last = 0; first < count; first = last) {
        while (last < count && strcmp(rows[last].name, rows[first].name) == 0) last++;
        set_function(L, rows + first, last - first, place, prefix);
    }
}
