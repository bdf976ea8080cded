/* Element types. Everything here comes from the rows of dtypes.def, which explains the traits. */
#ifndef RK_TENSOR_DTYPE_H
#define RK_TENSOR_DTYPE_H

#include "base/error.h"
#include "tensor/float16.h"

#include <rekindle/tensor.h>

/* The conversion of a type that needs none. */
#define RK_SAME(value) (value)

/* A double as the `stored` type of a row. */
#define RK_ENCODED(stored, kind, encode, value)                                                    \
    ((kind) == RK_FLOATING ? (stored)encode(value) : (stored)rk_truncate(value))

/* A block of QInt8. Element i is scale * level[i], and the largest in magnitude has level 127. */
enum { RK_QINT8_BLOCK = 32 };
typedef struct rk_qint8 {
    float scale;
    int8_t level[RK_QINT8_BLOCK];
} rk_qint8;

enum {
#define RK_DTYPE(tag, ...) tag##_ROW,
#define RK_QUANTIZED RK_DTYPE
#include "tensor/dtypes.def"
    RK_DTYPE_COUNT
};

typedef enum rk_dtype_kind { RK_UNSIGNED, RK_SIGNED, RK_FLOATING } rk_dtype_kind;

typedef struct rk_dtype_traits {
    const char *name, *code;
    const char *stored; /* the name of the C type */
    int block;
    rk_dtype_kind kind;
    int digits;
} rk_dtype_traits;

extern const rk_dtype_traits rk_dtypes[RK_DTYPE_COUNT];

/* The traits that kernels read have inline functions, which fold to a constant for a constant type
 * and also run on a GPU. */

/* The bytes of one block. */
RK_INLINE int64_t rk_dtype_size(rk_dtype dtype) {
    static const uint8_t sizes[] = {
#define RK_DTYPE(tag, name, code, stored, ...) sizeof(stored),
#define RK_QUANTIZED RK_DTYPE
#include "tensor/dtypes.def"
    };
    return sizes[dtype];
}

/* The bytes of `count` elements, which make whole blocks. */
static inline int64_t rk_dtype_bytes(rk_dtype dtype, int64_t count) {
    static const uint8_t shifts[] = {
#define RK_DTYPE(tag, name, code, stored, block, ...) __builtin_ctz(block),
#define RK_QUANTIZED RK_DTYPE
#include "tensor/dtypes.def"
    };
    return (count >> shifts[dtype]) * rk_dtype_size(dtype);
}

RK_INLINE rk_dtype rk_compute_type(rk_dtype dtype) {
    static const rk_dtype types[] = {
#define RK_DTYPE(tag, name, code, stored, block, kind, digits, compute, ...) compute,
#define RK_QUANTIZED(...) RK_DTYPE(__VA_ARGS__, )
#include "tensor/dtypes.def"
    };
    return types[dtype];
}

RK_INLINE bool rk_dtype_is_floating(rk_dtype dtype) {
    return rk_compute_type(dtype) != RK_LONG;
}

/* Whether it is a floating-point type that is computed in a wider one, as Half is in Float. */
RK_INLINE bool rk_dtype_is_storage_only(rk_dtype dtype) {
    return rk_dtype_is_floating(dtype) && rk_compute_type(dtype) != dtype;
}

RK_INLINE bool rk_dtype_is_quantized(rk_dtype dtype) {
    return false
#define RK_DTYPE(...)
#define RK_QUANTIZED(tag, ...) || dtype == (tag)
#include "tensor/dtypes.def"
        ;
}

/* The compute type of a storage-only type, and any other type itself. */
RK_INLINE rk_dtype rk_dtype_widened(rk_dtype dtype) {
    return rk_dtype_is_floating(dtype) ? rk_compute_type(dtype) : dtype;
}

static inline const char *rk_dtype_name(rk_dtype dtype) {
    return rk_dtypes[dtype].name;
}

/* Fails for a number that names no element type. */
rk_status rk_dtype_check(rk_dtype dtype);

/* Fails, saying what a quantised type is for. */
rk_status rk_dtype_refuse_quantized(rk_dtype dtype);

/* One element in host memory, unless it is quantised. Storing drops a fraction and wraps around,
 * for an integer type. */
double rk_element_load(const void *element, rk_dtype dtype);
void rk_element_store(void *element, rk_dtype dtype, double value);

#endif
