/* The build compiles each file in cpu/generic/ and cpu/floating/ several times: for each
 * instruction set, and for each compute type (Long, Float and Double; or just the last two). Such a
 * file is plain C over the type `element`, and registers its kernels when the library is loaded. */
#ifndef RK_CPU_VARIANT_H
#define RK_CPU_VARIANT_H

#include "cpu/cpu.h"

#include <tgmath.h>
#undef I

typedef RK_ELEMENT element;

/* What long sums and products are kept in. */
typedef __typeof__(_Generic((element)0, int64_t : (int64_t)0, default : 0.0)) accumulator;

#define ELEMENT_TYPE _Generic((element)0, float : RK_FLOAT, double : RK_DOUBLE, default : RK_LONG)

/* Gives a function that several files share a symbol of its own in each variant. */
#define RK_PER_VARIANT(name) __asm__(#name "_" RK_VARIANT)

/* Registers the function `name` as the kernel of that name. */
#define RK_CPU_KERNEL(name)                                                                        \
    RK_AT_LOAD void register_##name(void) {                                                        \
        rk_cpu_register(rk_kernel_##name, ELEMENT_TYPE, RK_ISA, name);                             \
    }

RK_INLINE element to_element(double value) {
    return ELEMENT_TYPE == RK_LONG ? (element)rk_truncate(value) : (element)value;
}

/* The C library has vector forms of these (libmvec), within 4 units in the last place, but
 * declares them only under -ffast-math. pow stays scalar, so that whole powers are exact. */
#if defined RK_HAVE_LIBMVEC && !defined __clang__
#define VECTORISED(name)                                                                           \
    __attribute__((simd("notinbranch"))) __typeof__(name) name;                                    \
    __attribute__((simd("notinbranch"))) __typeof__(name##f) name##f
VECTORISED(exp);
VECTORISED(expm1);
VECTORISED(log);
VECTORISED(log1p);
VECTORISED(sin);
VECTORISED(cos);
VECTORISED(tan);
VECTORISED(asin);
VECTORISED(acos);
VECTORISED(atan);
VECTORISED(atan2);
VECTORISED(sinh);
VECTORISED(cosh);
VECTORISED(tanh);
VECTORISED(erf);
#endif

#include "kernel/scalar.h"

#endif
