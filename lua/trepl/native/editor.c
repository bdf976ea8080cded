/* trepl.native: line editing and history, through libedit. There is one terminal, so one editor. */
#include <errno.h>
#include <histedit.h>
#include <lauxlib.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

enum { HISTORY_LINES = 1000 };
enum { PROMPT = 1, COMPLETE }; /* the arguments of read_line */

static EditLine *editor;
static History *saved_lines;
static const char *prompt;
static lua_State *reader;

static const char *current_prompt(EditLine *unused) {
    (void)unused;
    return prompt;
}

/* Asks Lua what to insert at the cursor, and what choices to list. */
static unsigned char complete(EditLine *unused, int key) {
    (void)unused, (void)key;
    lua_State *L = reader;
    const LineInfo *line = el_line(editor);
    lua_settop(L, COMPLETE);
    lua_pushvalue(L, COMPLETE);
    lua_pushlstring(L, line->buffer, line->cursor - line->buffer);
    if (lua_pcall(L, 1, 2, 0) != 0) return CC_ERROR;
    const char *insertion = lua_tostring(L, -2), *choices = lua_tostring(L, -1);
    if (choices) {
        printf("\n%s\n", choices);
        return CC_REDISPLAY;
    }
    return insertion && el_insertstr(editor, insertion) == 0 ? CC_REFRESH : CC_ERROR;
}

static int read_line(lua_State *L) {
    prompt = luaL_checkstring(L, PROMPT);
    luaL_checktype(L, COMPLETE, LUA_TFUNCTION);
    reader = L;
    el_set(editor, EL_PREP_TERM, 1); /* before the prompt, or keys typed at once are misread */
    int length;
    const char *line = el_gets(editor, &length);
    if (!line) return 0;
    lua_pushlstring(L, line, strcspn(line, "\n"));
    return 1;
}

static int load_history(lua_State *L) {
    HistEvent event;
    history(saved_lines, &event, H_CLEAR);
    history(saved_lines, &event, H_LOAD, luaL_checkstring(L, 1));
    return 0;
}

static int remember(lua_State *L) {
    HistEvent event;
    history(saved_lines, &event, H_ENTER, luaL_checkstring(L, 1));
    history(saved_lines, &event, H_SAVE, luaL_checkstring(L, 2));
    return 0;
}

static void start_editor(lua_State *L) {
    setlocale(LC_CTYPE, "");
    saved_lines = history_init();
    editor = saved_lines ? el_init("th", stdin, stdout, stderr) : NULL;
    if (!editor) luaL_error(L, "cannot start the line editor: %s", strerror(errno));
    HistEvent event;
    history(saved_lines, &event, H_SETSIZE, HISTORY_LINES);
    history(saved_lines, &event, H_SETUNIQUE, 1);
    el_set(editor, EL_HIST, history, saved_lines);
    el_set(editor, EL_PROMPT, current_prompt);
    el_set(editor, EL_EDITOR, "emacs");
    el_set(editor, EL_SIGNAL, 1);
    el_set(editor, EL_ADDFN, "complete", "Complete a name", complete);
    el_set(editor, EL_BIND, "^I", "complete", NULL);
    el_set(editor, EL_BIND, "^R", "em-inc-search-prev", NULL);
    el_set(editor, EL_BIND, "^W", "ed-delete-prev-word", NULL);
    el_set(editor, EL_BIND, "\033[3~", "ed-delete-next-char", NULL);
    el_source(editor, NULL);
}

int luaopen_trepl_native(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"read_line", read_line}, {"load_history", load_history}, {"remember", remember}, {NULL}};
    if (!editor) start_editor(L);
    luaL_newlib(L, functions);
    return 1;
}
