#include "tensor/dtype.h"

#define RK_DTYPE(tag, ...) _Static_assert((int)(tag) == tag##_ROW, "the rows follow rk_dtype");
#define RK_QUANTIZED RK_DTYPE
#include "tensor/dtypes.def"

const rk_dtype_traits rk_dtypes[RK_DTYPE_COUNT] = {
#define RK_DTYPE(tag, name, code, stored, block, kind, digits, ...)                                \
    {name, code, #stored, block, kind, digits},
#define RK_QUANTIZED RK_DTYPE
#include "tensor/dtypes.def"
};

rk_status rk_dtype_check(rk_dtype dtype) {
    if ((unsigned)dtype < RK_DTYPE_COUNT) return RK_OK;
    return rk_fail(RK_ERROR_TYPE, "there is no element type %d", (int)dtype);
}

rk_status rk_dtype_refuse_quantized(rk_dtype dtype) {
    return rk_fail(RK_ERROR_TYPE,
                   "%s only stores weights, in blocks of %d in host memory: convert to Float first",
                   rk_dtype_name(dtype), rk_dtypes[dtype].block);
}

double rk_element_load(const void *element, rk_dtype dtype) {
    double value = 0;
    switch (dtype) {
#define RK_DTYPE(tag, name, code, stored, block, kind, digits, compute, decode, encode)            \
    case tag:                                                                                      \
        value = (double)decode(*(const stored *)element);                                          \
        break;
#include "tensor/dtypes.def"
    }
    return value;
}

void rk_element_store(void *element, rk_dtype dtype, double value) {
    switch (dtype) {
#define RK_DTYPE(tag, name, code, stored, block, kind, digits, compute, decode, encode)            \
    case tag:                                                                                      \
        *(stored *)element = RK_ENCODED(stored, kind, encode, value);                              \
        break;
#include "tensor/dtypes.def"
    }
}
