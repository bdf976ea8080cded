/* Elementwise operations. rekindle/arithmetic.h says how operands pair up. */
#ifndef RK_OPS_MAP_H
#define RK_OPS_MAP_H

#include "kernel/op.h"
#include "ops/copy.h"

/* An op applied to operands: RK_EXPR(add, .x = weight, .u = gradient, .a = -rate). */
#define RK_EXPR(name, ...) (&(const rk_expr){.op = rk_op_##name, __VA_ARGS__})

enum { RK_EXPR_OPERANDS = 3 };

typedef struct rk_expr {
    rk_op op;
    union {
        struct {
            const rk_tensor *x, *u, *v;
        };
        const rk_tensor *operand[RK_EXPR_OPERANDS];
    };
    double number;  /* the value of any operand left NULL */
    double a, b;    /* the op's settings */
    bool in_double; /* compute in Double, from operands of any element types */
} rk_expr;

/* Resizes `result` and computes it. It may have another element type than the operands, which
 * share one, but for the condition of `where`. With no tensor operand it keeps its shape. */
rk_status rk_map(rk_tensor *result, const rk_expr *expr);

/* result = x ^ exponent, by cheaper ops for the common exponents. */
rk_status rk_power(rk_tensor *result, const rk_tensor *x, double exponent);

/* An expression checked and brought to one shape, ready for a kernel. */
typedef struct rk_prepared {
    rk_formula formula;
    const rk_tensor *lead; /* the operand that gives the shape, or NULL if there is none */
    rk_dtype type;
    const rk_tensor *operand[RK_EXPR_OPERANDS];
    unsigned held;
    rk_tensor hold[RK_EXPR_OPERANDS];
} rk_prepared;

/* Declares an rk_prepared, and frees what it holds at the end of the scope. */
#define RK_PREPARED(name)                                                                          \
    __attribute__((cleanup(rk_prepared_clear))) rk_prepared name;                                  \
    (name).held = 0

/* The operands stay valid when `result`, which may be one of them, is resized afterwards. */
rk_status rk_prepare(rk_prepared *prepared, const rk_expr *expr, const rk_tensor *result);

static inline void rk_prepared_clear(rk_prepared *prepared) {
    for (int i = 0; prepared->held >> i; i++)
        if (prepared->held >> i & 1) rk_tensor_clear(&prepared->hold[i]);
}

#endif
