/* Writes Graphviz's DOT language. Whatever bytes a text holds, they stay text, and it is cut after
 * 1,000 of them. */
#ifndef RK_GRAPH_DOT_H
#define RK_GRAPH_DOT_H

#include "graph/graph.h"

#include <stdio.h>

/* ---- Any graph, statement by statement. The caller checks the stream for errors. */

/* `title` may be NULL. */
void rk_dot_begin(FILE *file, const char *title);

/* Sets an attribute of a node, which it declares if need be. `name` must be an identifier. */
void rk_dot_attribute(FILE *file, int node, const char *name, const char *value);

void rk_dot_edge(FILE *file, int from, int to);
void rk_dot_end(FILE *file);

/* ---- A model: a box for each module, and a pill for each part of the input and the output. Tables
 * are not drawn, but show as numbers on the edges. */

/* Any text may be NULL. */
typedef struct rk_caption {
    const char *title, *detail;
    const char *shape; /* of the node's value */
    bool learns;       /* the module has parameters */
    int cluster;       /* from 1; 0 for none */
} rk_caption;

/* A frame around the modules of one container. */
typedef struct rk_cluster {
    const char *title;
    int parent; /* an earlier cluster, from 1; 0 for none */
} rk_cluster;

typedef struct rk_drawing {
    const rk_graph *graph;      /* planned */
    const rk_caption *captions; /* one for each node */
    const rk_cluster *clusters;
    const char *const *key_names; /* of the keys -1, -2, ... */
} rk_drawing;

/* The same drawing always gives the same bytes. */
rk_status rk_drawing_save(const rk_drawing *drawing, const char *path);

#endif
