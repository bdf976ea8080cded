/* Expands RK_OP(name, types, operands, value), which the includer defines, once for each kernel
 * that the rows of ops.def yield. It has no include guard, on purpose.
 *
 * A unary row also yields name_grad, whose operands are (x, y, dy). Where the derivative is 0 so is
 * the gradient, even if dy is not finite. */

#define RK_UNARY(name, types, value, derivative)                                                   \
    RK_OP(name, types, 1, value) RK_OP(name##_grad, FLOAT, 3, chain(v, derivative))
#define RK_BINARY(name, types, value, dx, du) RK_OP(name, types, 2, value)
#define RK_TERNARY(name, types, value, dx, du, dv) RK_OP(name, types, 3, value)
#define RK_LOSS(name, value, derivative)                                                           \
    RK_OP(name, FLOAT, 3, (v * (value))) RK_OP(name##_grad, FLOAT, 3, (b * v * (derivative)))

#include "kernel/ops.def"

#undef RK_UNARY
#undef RK_BINARY
#undef RK_TERNARY
#undef RK_LOSS
#undef RK_OP
