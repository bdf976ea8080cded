/* Writes Graphviz's DOT language, statement by statement. Whatever bytes a text holds, they stay
 * text, and it is cut after 1,000 of them. Any text may be NULL. The caller checks the stream for
 * errors. */
#ifndef RK_GRAPH_DOT_H
#define RK_GRAPH_DOT_H

#include <stdio.h>

/* ---- Any graph */

/* `direction` is Graphviz's rankdir. */
void rk_dot_begin(FILE *file, const char *title, const char *direction);

/* Sets an attribute of a node, which it declares if need be. `name` must be an identifier. */
void rk_dot_attribute(FILE *file, int node, const char *name, const char *value);

/* `place` says where the value goes in the table that the target receives. */
void rk_dot_edge(FILE *file, int from, int to, const char *place, const char *label);

/* Closes the innermost frame, or else the graph. */
void rk_dot_end(FILE *file);

/* ---- Models */

/* Titles are bold from RK_DOT_BLOCK on. */
typedef enum rk_dot_look {
    RK_DOT_PLAIN,
    RK_DOT_LEARNS,
    RK_DOT_MERGES,
    RK_DOT_FROZEN,
    RK_DOT_BLOCK,
    RK_DOT_INPUT,
    RK_DOT_OUTPUT,
    RK_DOT_PORT, /* a dot where an edge enters or leaves a block that is drawn on its own */
} rk_dot_look;

typedef struct rk_caption {
    rk_dot_look look;
    const char *fill; /* "#rrggbb" in place of the look's colour; it is not escaped */
    const char *title;
    const char *badge;  /* stands out after the title, as "x12" */
    const char *detail; /* in small print */
    const char *tag;    /* in small coloured print, as "frozen" */
    const char *size;   /* of the output; shown only in a box of several captions */
} rk_caption;

/* Several captions make the rows of one box, for modules that follow each other. */
void rk_dot_box(FILE *file, int node, const rk_caption *captions, int count);

/* An edge with its place at the head, where the layout makes no room for it. */
void rk_dot_short_edge(FILE *file, int from, int to, const char *place);

/* A dashed line between two boxes that share weights. It has no effect on the layout. */
void rk_dot_tie(FILE *file, int first, int second);

/* Puts the second box after the first, with no visible edge. */
void rk_dot_order(FILE *file, int first, int second);

/* Opens a frame around the boxes that follow, until rk_dot_end. */
void rk_dot_frame(FILE *file, int number, const rk_caption *caption);

/* A line under the picture, in place of its title. A caption with a title is a sample of its look,
 * and any other is text. It must follow all frames, which would inherit it. */
void rk_dot_legend(FILE *file, const rk_caption *captions, int count);

#endif
