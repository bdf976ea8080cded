/* Adding values and steps to a plan. A function that returns a number returns a value, and charges
 * any step that it adds to `node`, which may be NULL. */
#ifndef RK_PLAN_PASSES_EMIT_H
#define RK_PLAN_PASSES_EMIT_H

#include "plan/passes.h"

/* A new root with the shape of `model`, in a format. */
int rk_emit_value(rk_plan *plan, int model, rk_format format, rk_home home);

/* The same, in the arena and in the format of `model`. */
int rk_emit_like(rk_plan *plan, int model);

/* The memory of `value` as a contiguous tensor of a shape. */
int rk_emit_view(rk_plan *plan, int value, const rk_shape *shape);

/* Its operands start as RK_NONE. */
rk_step *rk_emit_step(rk_plan *plan, rk_step_kind kind, const rk_plan_node *node, int reads,
                      int writes);

/* `value` with the shape of `model` and in a format: itself, a view or a copy. */
int rk_emit_conversion(rk_plan *plan, const rk_plan_node *node, int value, int model,
                       rk_format format);

/* Computes and returns `y`. The operands, or RK_NONE, are first brought to its shape and order. */
int rk_emit_map(rk_plan *plan, const rk_plan_node *node, rk_formula formula, int y, int x, int u,
                int v);

/* The port of a tensor of the caller's, with the shape and the declared type of `model`. */
int rk_emit_port(rk_plan *plan, int model);

/* Such a port, which receives `value`. */
int rk_emit_export(rk_plan *plan, int value, int model);

#endif
