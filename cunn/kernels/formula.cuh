/* The rows of ops.def, as device code. */
#ifndef RK_CUNN_KERNELS_FORMULA_CUH
#define RK_CUNN_KERNELS_FORMULA_CUH

#include "kernels/operands.cuh"

extern "C" {
#include "kernel/op.h"
}

template <class element> struct scalar {
    /* For integers or mixed types, C++ would choose forms of these that only the host has. */
    using floating = std::conditional_t<std::is_integral_v<element>, double, element>;

    RK_INLINE floating pow(floating x, floating u) {
        return ::pow(x, u);
    }

    RK_INLINE floating fmod(floating x, floating u) {
        return ::fmod(x, u);
    }

#include "kernel/scalar.h"

#define RK_OP(name, types, operands, value)                                                        \
    static DEVICE element op_##name(element x, element u, element v, element a, element b) {       \
        [[maybe_unused]] const element y = u;                                                      \
        if constexpr (RK_TYPES_##types !=                                                          \
                      (std::is_integral_v<element> ? RK_TYPES_FLOAT : RK_TYPES_INT))               \
            return element(value);                                                                 \
        else                                                                                       \
            return 0;                                                                              \
    }
#include "kernel/each_op.h"

    /* One function for all ops, so that each kernel that takes a formula is compiled once. */
    static __device__ __attribute__((noinline)) element apply(rk_op op, element x, element u,
                                                              element v, element a, element b) {
        switch (op) {
#define CASE(name) case rk_op_##name
#define RK_OP(name, types, operands, value) CASE(name) : return op_##name(x, u, v, a, b);
#include "kernel/each_op.h"
        default: return 0;
        }
    }

    /* The same, without the call for the cheap ops that most networks are made of. */
    static DEVICE element compute(rk_op op, element x, element u, element v, element a, element b) {
        switch (op) {
        case rk_op_copy: return x;
        case rk_op_add: return op_add(x, u, v, a, b);
        case rk_op_threshold: return op_threshold(x, u, v, a, b);
        case rk_op_threshold_grad: return op_threshold_grad(x, u, v, a, b);
        default: return apply(op, x, u, v, a, b);
        }
    }
};

/* What follows a matmul or a convolution. */
template <class T> struct epilogue {
    const T *bias; /* or NULL */
    rk_op op;
    T a, b;

    static epilogue of(const rk_tensor *bias, const rk_formula *activation) {
        if (!activation) return {data_of<T>(bias), rk_op_copy};
        return {data_of<T>(bias), activation->op, T(activation->a), T(activation->b)};
    }

    DEVICE T operator()(T sum, int64_t channel) const {
        return scalar<T>::compute(op, bias ? sum + bias[channel] : sum, 0, 0, a, b);
    }
};

constexpr int FORMULA_OPERANDS = 3;

template <class T> struct formula {
    rk_op op;
    T a, b, number;
    operand in[FORMULA_OPERANDS];

    static formula of(const rk_formula &source, const rk_task *task) {
        return {source.op,
                convert<T>(source.a),
                convert<T>(source.b),
                convert<T>(source.number),
                {operand::of(task->in[0]), operand::of(task->in[1]), operand::of(task->in[2])}};
    }

    DEVICE T fetch(int k, int64_t offset) const {
        return in[k].data ? in[k].template load<T>(offset) : number;
    }

    /* `offset` has an entry for each operand. */
    DEVICE T at(const int64_t *offset) const {
        const T x = fetch(0, offset[0]);
        if (op == rk_op_copy) return x;
        return scalar<T>::apply(op, x, fetch(1, offset[1]), fetch(2, offset[2]), a, b);
    }
};

#endif
