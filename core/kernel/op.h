/* The traits of each elementwise op in ops.def. */
#ifndef RK_KERNEL_OP_H
#define RK_KERNEL_OP_H

#include "kernel/kernels.h"

typedef enum rk_op_types { RK_TYPES_ANY, RK_TYPES_FLOAT, RK_TYPES_INT } rk_op_types;

typedef struct rk_op_info {
    const char *name;
    rk_op_types types;
    int operands;
    const char *value;
} rk_op_info;

extern const rk_op_info rk_ops[RK_OP_COUNT];

RK_INLINE bool rk_op_types_include(rk_op_types types, bool floating) {
    return types != (floating ? RK_TYPES_INT : RK_TYPES_FLOAT);
}

/* The gradient's op, for a unary op or a loss. */
RK_INLINE rk_op rk_op_gradient(rk_op op) {
    return (rk_op)(op + 1);
}

/* Whether the op's value mentions a variable, such as 'x' or 'y'. */
bool rk_op_reads(rk_op op, char variable);

#endif
