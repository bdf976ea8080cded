#include "graph/dot.h"

#include "base/heap.h"
#include "file/file.h"
#include "graph/phrase.h"

#include <string.h>

static const char PREAMBLE[] =
    "digraph {\n"
    "  graph [fontname=\"Helvetica\", fontsize=10, fontcolor=\"#64748b\", labeljust=l,\n"
    "         nodesep=0.35, ranksep=0.25, pad=0.2];\n"
    "  node [fontname=\"Helvetica\", fontsize=11, fontcolor=\"#0f172a\", shape=box,\n"
    "        style=\"rounded,filled\", height=0.34, margin=\"0.14,0.05\",\n"
    "        fillcolor=\"#ffffff\", color=\"#94a3b8\"];\n"
    "  edge [fontname=\"Helvetica\", fontsize=9, fontcolor=\"#64748b\", color=\"#94a3b8\",\n"
    "        arrowsize=0.65, penwidth=1.2];\n";

static const char LEARNING_BOX[] = ", fillcolor=\"#dbeafe\", color=\"#3b82f6\"";
static const char MERGING_BOX[] = ", fillcolor=\"#fef3c7\", color=\"#f59e0b\"";
static const char INPUT_PILL[] = "fillcolor=\"#0f766e\", color=\"#0f766e\", fontcolor=white";
static const char OUTPUT_PILL[] = "fillcolor=\"#6d28d9\", color=\"#6d28d9\", fontcolor=white";
static const char FRAME[] = "style=\"rounded,filled\"; color=\"#cbd5e1\"; fillcolor=\"#64748b10\"";

/* Graphviz refuses a label of more than 16 kB, and an escape takes up to six bytes. */
enum { MAX_TEXT = 1000 };

typedef struct pen {
    const rk_drawing *drawing;
    FILE *file;
    int outputs; /* how many pills of the output there are so far */
} pen;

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

/* Adds "[2]" or ".name". */
static void add_key(const pen *self, rk_phrase *phrase, int key) {
    if (key > 0)
        rk_phrase_add(phrase, "[%d]", key);
    else
        rk_phrase_add(phrase, ".%s", self->drawing->key_names[-key - 1]);
}

/* ---- Statements */

/* Whether text is a word that needs no quotes. Torch7's scripts look for `color=red` so spelt. */
static bool is_plain_word(const char *text) {
    static const char *const keywords[] = {"digraph", "edge",   "graph",
                                           "node",    "strict", "subgraph"};
    for (int i = 0; i < (int)RK_LENGTH(keywords); i++)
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

void rk_dot_begin(FILE *file, const char *title) {
    fputs(PREAMBLE, file);
    if (is_blank(title)) return;
    fputs("  graph [labelloc=t, labeljust=c, fontsize=14, ", file);
    write_setting(file, "label", title);
}

void rk_dot_attribute(FILE *file, int node, const char *name, const char *value) {
    fprintf(file, "  n%d [", node);
    write_setting(file, name, value);
}

void rk_dot_edge(FILE *file, int from, int to) {
    fprintf(file, "  n%d -> n%d;\n", from, to);
}

void rk_dot_end(FILE *file) {
    fputs("}\n", file);
}

/* ---- Boxes */

/* Follows items back to the node that they are part of, and spells the way from there. */
static int trace(const pen *self, rk_phrase *way, int at) {
    const rk_graph *graph = self->drawing->graph;
    const rk_node *node = &graph->nodes[at];
    if (node->kind != RK_NODE_ITEM && node->kind != RK_NODE_UNPACK) return at;
    const int origin = trace(self, way, rk_links_of(graph, node)->source);
    if (node->kind == RK_NODE_ITEM) add_key(self, way, rk_links_of(graph, node)->key);
    return origin;
}

static void write_pill(const pen *self, char prefix, int number, const char *name,
                       const char *look) {
    fprintf(self->file, "  %c%d [label=<", prefix, number);
    write_between(self->file, "<b>", name, "</b>");
    fprintf(self->file, ">, height=0.3, %s];\n", look);
}

static void write_box(const pen *self, int at) {
    const rk_graph *graph = self->drawing->graph;
    const rk_node *node = &graph->nodes[at];
    const rk_caption *caption = &self->drawing->captions[at];
    const bool merges =
        rk_node_packs(node) || graph->nodes[rk_links_of(graph, node)->source].kind == RK_NODE_PACK;
    fprintf(self->file, "  n%d [label=<<table border=\"0\" cellspacing=\"0\" cellpadding=\"1\">",
            at);
    write_between(self->file, "<tr><td>", is_blank(caption->title) ? " " : caption->title,
                  "</td></tr>");
    write_between(self->file, "<tr><td><font point-size=\"9\" color=\"#475569\">", caption->detail,
                  "</font></td></tr>");
    fprintf(self->file, "</table>>%s];\n",
            caption->learns ? LEARNING_BOX : (merges ? MERGING_BOX : ""));
}

static bool encloses(const rk_drawing *drawing, int outer, int cluster) {
    while (cluster > outer) cluster = drawing->clusters[cluster - 1].parent;
    return cluster == outer;
}

static void open_frames(const pen *self, int from, int to) {
    if (to == from) return;
    const rk_cluster *cluster = &self->drawing->clusters[to - 1];
    open_frames(self, from, cluster->parent);
    fprintf(self->file, "  subgraph cluster_%d { %s; label=<", to, FRAME);
    write_text(self->file, is_blank(cluster->title) ? " " : cluster->title, HTML);
    fputs(">;\n", self->file);
}

/* Closes and opens frames so that the next box is in cluster `to`. */
static void change_frame(const pen *self, int from, int to) {
    for (; !encloses(self->drawing, from, to); from = self->drawing->clusters[from - 1].parent)
        fputs("  }\n", self->file);
    open_frames(self, from, to);
}

static void write_boxes(const pen *self) {
    const rk_graph *graph = self->drawing->graph;
    int cluster = 0;
    for (int step = 0; step < graph->node_count; step++) {
        const int at = graph->order[step];
        if (graph->nodes[at].kind != RK_NODE_CALL) continue;
        change_frame(self, cluster, self->drawing->captions[at].cluster);
        cluster = self->drawing->captions[at].cluster;
        write_box(self, at);
    }
    change_frame(self, cluster, 0);
}

/* A part of the input gets a pill if something other than its own items reads it. */
static void write_inputs(const pen *self, bool *is_read) {
    const rk_graph *graph = self->drawing->graph;
    is_read[graph->output] = true;
    for (int at = 0; at < graph->node_count; at++) {
        const rk_node *node = &graph->nodes[at];
        for (int i = 0; !node->from_input && i < node->link_count; i++)
            is_read[rk_links_of(graph, node)[i].source] = true;
    }
    for (int at = 0; at < graph->node_count; at++) {
        if (!graph->nodes[at].from_input || !is_read[at]) continue;
        rk_phrase name = {0};
        rk_phrase_add(&name, "input");
        trace(self, &name, at);
        write_pill(self, 'n', at, name.text, INPUT_PILL);
    }
}

/* ---- Edges */

/* `place` says where the value goes in the table that the target receives. */
static void write_edge(const pen *self, int source, char prefix, int target, const char *place) {
    const char *shape = self->drawing->captions[source].shape;
    rk_phrase item = {0};
    const bool has_pill = self->drawing->graph->nodes[source].from_input;
    const int origin = has_pill ? source : trace(self, &item, source);
    fprintf(self->file, "  n%d -> %c%d", origin, prefix, target);
    if (item.length > 0 || !is_blank(shape) || !is_blank(place)) {
        fputs(" [label=<", self->file);
        write_between(self->file, "<font color=\"#b45309\"><b>&nbsp;&nbsp;", place, "</b></font>");
        write_between(self->file, "&nbsp;&nbsp;", item.text, "");
        write_between(self->file, "&nbsp;&nbsp;", shape, "");
        fputs("&nbsp;>]", self->file);
    }
    fputs(";\n", self->file);
}

/* Draws an edge to the box `target` from each value that the node `at` gathers. */
static void write_arguments(const pen *self, int at, int target, const rk_phrase *outer) {
    const rk_graph *graph = self->drawing->graph;
    const rk_node *node = &graph->nodes[at];
    for (int i = 0; i < node->link_count; i++) {
        const rk_link link = rk_links_of(graph, node)[i];
        rk_phrase place = *outer;
        if (rk_node_packs(node) && place.length == 0 && link.key > 0)
            rk_phrase_add(&place, "%d", link.key);
        else if (rk_node_packs(node))
            add_key(self, &place, link.key);
        if (graph->nodes[link.source].kind == RK_NODE_PACK)
            write_arguments(self, link.source, target, &place);
        else
            write_edge(self, link.source, 'n', target, place.text);
    }
}

static void write_outputs(pen *self, int at, const rk_phrase *name) {
    const rk_graph *graph = self->drawing->graph;
    const rk_node *node = &graph->nodes[at];
    if (node->kind != RK_NODE_PACK) {
        write_pill(self, 'o', ++self->outputs, name->text, OUTPUT_PILL);
        write_edge(self, at, 'o', self->outputs, NULL);
        return;
    }
    for (int i = 0; i < node->link_count; i++) {
        rk_phrase part = *name;
        add_key(self, &part, rk_links_of(graph, node)[i].key);
        write_outputs(self, rk_links_of(graph, node)[i].source, &part);
    }
}

static void write_drawing(pen *self, bool *is_read) {
    const rk_graph *graph = self->drawing->graph;
    const rk_phrase nowhere = {0};
    rk_phrase output = {0};
    rk_phrase_add(&output, "output");
    rk_dot_begin(self->file, NULL);
    write_inputs(self, is_read);
    write_boxes(self);
    for (int step = 0; step < graph->node_count; step++) {
        const int at = graph->order[step];
        if (graph->nodes[at].kind == RK_NODE_CALL) write_arguments(self, at, at, &nowhere);
    }
    write_outputs(self, graph->output, &output);
    rk_dot_end(self->file);
}

static rk_status save(const rk_drawing *drawing, const char *path) {
    RK_AUTO_FREE bool *is_read = NULL;
    RK_TRY(RK_NEW(&is_read, drawing->graph->node_count));
    rk_file file = {0};
    RK_TRY(rk_file_open_atomic(&file, path));
    write_drawing(&(pen){.drawing = drawing, .file = file.stream}, is_read);
    return rk_file_commit(&file);
}

rk_status rk_drawing_save(const rk_drawing *drawing, const char *path) {
    const rk_status status = save(drawing, path);
    if (status == RK_OK) return RK_OK;
    return rk_fail(status, "cannot write %s: %s", path, rk_last_error());
}
