#include "graph/dot.h"

#include "base/basics.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define FONT "fontname=\"Helvetica,Arial,sans-serif\""

static const char PREAMBLE[] =
    "digraph {\n"
    "  graph [" FONT ", fontsize=10, fontcolor=\"#475569\", labeljust=l,\n"
    "         nodesep=0.3, ranksep=0.25, pad=0.2];\n"
    "  node [" FONT ", fontsize=11, fontcolor=\"#0f172a\", shape=box,\n"
    "        style=\"rounded,filled\", height=0.3, margin=\"0.12,0.03\",\n"
    "        fillcolor=\"#ffffff\", color=\"#94a3b8\"];\n"
    "  edge [" FONT ", fontsize=9, fontcolor=\"#64748b\", color=\"#94a3b8\",\n"
    "        arrowsize=0.6, penwidth=1.2];\n";

static const struct {
    const char *fill, *border, *attributes;
} LOOKS[] = {
    [RK_DOT_PLAIN] = {"#ffffff", "#94a3b8", ""},
    [RK_DOT_LEARNS] = {"#dbeafe", "#3b82f6", ""},
    [RK_DOT_MERGES] = {"#fef3c7", "#f59e0b", ""},
    [RK_DOT_FROZEN] = {"#e2e8f0", "#64748b", ", style=\"rounded,filled,dashed\""},
    [RK_DOT_BLOCK] = {"#f1f5f9", "#475569", ", penwidth=1.6"},
    [RK_DOT_INPUT] = {"#0f766e", "#0f766e", ", fontcolor=white"},
    [RK_DOT_OUTPUT] = {"#6d28d9", "#6d28d9", ", fontcolor=white"},
    [RK_DOT_PORT] = {"#94a3b8", "#94a3b8", ", shape=point, width=0.07, height=0.07"},
};

/* The tags that open each kind of text. */
#define SMALL "<font point-size=\"9\" color=\"#475569\">"
#define TAG "<font point-size=\"9\" color=\"#7e22ce\">"
#define BADGE "<font color=\"#be123c\"><b>"
#define PLACE "<font color=\"#b45309\"><b>"
#define TABLE "<table border=\"0\" cellspacing=\"0\" cellpadding=\"1\">"

/* Graphviz refuses a label of more than 16 kB, and an escape takes up to six bytes. */
enum { MAX_TEXT = 1000 };

/* ---- Text */

/* The length of the UTF-8 character at `text`, or 0 if it is not one that XML allows. */
static int character_length(const unsigned char *text) {
    static const uint32_t least[] = {0, 0x20, 0x80, 0x800, 0x10000};
    const int length = *text < 0x80   ? 1
                       : *text < 0xc0 ? 0
                       : *text < 0xe0 ? 2
                       : *text < 0xf0 ? 3
                                      : 4;
    uint32_t code = length == 1 ? *text : *text & (0xffU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    const bool is_reserved = (code >= 0xd800 && code < 0xe000) || code == 0xfffe || code == 0xffff;
    return code < least[length] || code > 0x10ffff || is_reserved ? 0 : length;
}

typedef enum syntax { QUOTED, HTML } syntax;

static const char *escape_of(char character, syntax within) {
    switch (character) {
    case '&': return "&amp;";
    case '<': return within == HTML ? "&lt;" : NULL;
    case '>': return within == HTML ? "&gt;" : NULL;
    case '"': return within == HTML ? "&quot;" : "\\\"";
    case '\\': return "\\\\";
    case '\n': return within == HTML ? "<br/>" : "\\n";
    case '\t':
    case '\r': return " ";
    default: return NULL;
    }
}

/* Writes the inside of a quoted string, or part of an HTML-like label. */
static void write_text(FILE *file, const char *text, syntax within) {
    const char *at = text;
    while (*at && at - text < MAX_TEXT) {
        const char *escape = escape_of(*at, within);
        const int length = escape ? 0 : character_length((const unsigned char *)at);
        if (length > 0)
            fwrite(at, 1, length, file);
        else
            fputs(escape ? escape : "\uFFFD", file);
        at += length > 0 ? length : 1;
    }
    if (*at) fputs("...", file);
}

static bool is_blank(const char *text) {
    return !text || !*text;
}

/* Graphviz takes a pair of tags with nothing between them for an error. */
static void write_between(FILE *file, const char *open, const char *text, const char *close) {
    if (is_blank(text)) return;
    fputs(open, file);
    write_text(file, text, HTML);
    fputs(close, file);
}

/* Whether text is a word that needs no quotes. Torch7's scripts look for `color=red` so spelt. */
static bool is_plain_word(const char *text) {
    static const char *const keywords[] = {"digraph", "edge",   "graph",
                                           "node",    "strict", "subgraph"};
    for (int i = 0; i < RK_LENGTH(keywords); i++)
        if (strcmp(text, keywords[i]) == 0) return false;
    const size_t letters = strspn(text, "abcdefghijklmnopqrstuvwxyz");
    return letters > 0 && letters < MAX_TEXT && !text[letters];
}

static void write_setting(FILE *file, const char *name, const char *value) {
    if (is_plain_word(value)) {
        fprintf(file, "%s=%s];\n", name, value);
        return;
    }
    fprintf(file, "%s=\"", name);
    write_text(file, value, QUOTED);
    fputs("\"];\n", file);
}

/* ---- Any graph */

void rk_dot_begin(FILE *file, const char *title, const char *direction) {
    fputs(PREAMBLE, file);
    if (direction) {
        fputs("  graph [", file);
        write_setting(file, "rankdir", direction);
    }
    if (is_blank(title)) return;
    fputs("  graph [labelloc=t, labeljust=c, fontsize=14, ", file);
    write_setting(file, "label", title);
}

void rk_dot_attribute(FILE *file, int node, const char *name, const char *value) {
    fprintf(file, "  n%d [", node);
    write_setting(file, name, value);
}

void rk_dot_edge(FILE *file, int from, int to, const char *place, const char *label) {
    fprintf(file, "  n%d -> n%d", from, to);
    if (!is_blank(place) || !is_blank(label)) {
        fputs(" [label=<", file);
        write_between(file, PLACE "&nbsp;&nbsp;", place, "</b></font>");
        write_between(file, "&nbsp;&nbsp;", label, "");
        fputs("&nbsp;>]", file);
    }
    fputs(";\n", file);
}

void rk_dot_end(FILE *file) {
    fputs("}\n", file);
}

/* ---- Models */

static const char *fill_of(const rk_caption *caption) {
    return caption->fill ? caption->fill : LOOKS[caption->look].fill;
}

static void write_title(FILE *file, const rk_caption *caption) {
    const bool is_bold = caption->look >= RK_DOT_BLOCK;
    write_between(file, is_bold ? "<b>" : "", is_blank(caption->title) ? " " : caption->title,
                  is_bold ? "</b>" : "");
    write_between(file, BADGE "&nbsp;&nbsp;", caption->badge, "</b></font>");
}

/* A box with one caption, whose parts stand one above the other. */
static void write_single(FILE *file, const rk_caption *caption) {
    fputs("<tr><td>", file);
    write_title(file, caption);
    fputs("</td></tr>", file);
    const bool is_dark = caption->look == RK_DOT_INPUT || caption->look == RK_DOT_OUTPUT;
    write_between(file, is_dark ? "<tr><td><font point-size=\"9\">" : "<tr><td>" SMALL,
                  caption->detail, "</font></td></tr>");
    write_between(file, "<tr><td>" TAG, caption->tag, "</font></td></tr>");
    fprintf(file, "</table>>, fillcolor=\"%s\", color=\"%s\"%s];\n", fill_of(caption),
            LOOKS[caption->look].border, LOOKS[caption->look].attributes);
}

static void open_cell(FILE *file, const rk_caption *caption, const char *align) {
    fprintf(file, "<td align=\"%s\" bgcolor=\"%s\">", align, fill_of(caption));
}

/* One of several captions of a box, whose parts stand side by side. */
static void write_row(FILE *file, const rk_caption *caption) {
    fputs("<tr>", file);
    open_cell(file, caption, "left");
    fputs("&nbsp;", file);
    write_title(file, caption);
    fputs("</td>", file);
    open_cell(file, caption, "left");
    write_between(file, SMALL "&nbsp;&nbsp;", caption->detail, "</font>");
    write_between(file, TAG "&nbsp;&nbsp;", caption->tag, "</font>");
    fputs("</td>", file);
    open_cell(file, caption, "right");
    write_between(file, SMALL "&nbsp;&nbsp;", caption->size, "&nbsp;</font>");
    fputs("</td></tr>", file);
}

void rk_dot_box(FILE *file, int node, const rk_caption *captions, int count) {
    fprintf(file, "  n%d [label=<" TABLE, node);
    if (count == 1) {
        write_single(file, captions);
        return;
    }
    for (int i = 0; i < count; i++) write_row(file, &captions[i]);
    fputs("</table>>, margin=\"0.05,0.06\"];\n", file);
}

void rk_dot_short_edge(FILE *file, int from, int to, const char *place) {
    fprintf(file, "  n%d -> n%d", from, to);
    write_between(file, " [labeldistance=1.2, labelangle=-40, headlabel=<" PLACE, place,
                  "</b></font>>]");
    fputs(";\n", file);
}

void rk_dot_tie(FILE *file, int first, int second) {
    fprintf(file, "  n%d -> n%d [dir=none, constraint=false, style=dashed, color=\"#a855f7\"];\n",
            first, second);
}

void rk_dot_order(FILE *file, int first, int second) {
    fprintf(file, "  n%d -> n%d [style=invis];\n", first, second);
}

void rk_dot_frame(FILE *file, int number, const rk_caption *caption) {
    fprintf(file,
            "  subgraph cluster_%d { style=\"rounded,filled\"; color=\"%s\"; fillcolor=\"%s\"; "
            "labelloc=t; labeljust=l; fontsize=11; label=<",
            number, caption->badge ? "#fda4af" : "#cbd5e1",
            caption->fill ? caption->fill : "#64748b10");
    write_title(file, caption);
    write_between(file, SMALL "&nbsp;&nbsp;", caption->detail, "</font>");
    write_between(file, TAG "&nbsp;&nbsp;", caption->tag, "</font>");
    fputs(">;\n", file);
}

void rk_dot_legend(FILE *file, const rk_caption *captions, int count) {
    fputs("  graph [labelloc=b, label=<<table border=\"0\" cellspacing=\"4\"><tr>", file);
    for (int i = 0; i < count; i++) {
        if (captions[i].title) {
            fprintf(file, "<td border=\"1\" color=\"%s\" bgcolor=\"%s\">",
                    LOOKS[captions[i].look].border, fill_of(&captions[i]));
            write_between(file, SMALL "&nbsp;", captions[i].title, "&nbsp;</font>");
        } else {
            fputs("<td>", file);
            write_between(file, SMALL, captions[i].detail, "</font>");
            write_between(file, TAG, captions[i].tag, "</font>");
        }
        fputs("</td>", file);
    }
    fputs("</tr></table>>];\n", file);
}
