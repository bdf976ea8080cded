#include "graph/sum.h"

#include "ops/copy.h"

rk_status rk_sum_gradients(rk_tensor *sum, const rk_tensor *a, const rk_tensor *b) {
    if (!a || (b && a->ndim == 0)) return rk_assign(sum, b);
    if (!b || b->ndim == 0) return a == sum ? RK_OK : rk_assign(sum, a);
    if (rk_count(a) != rk_count(b)) return rk_fail(RK_ERROR_SHAPE, "their sizes differ");
    return rk_add(sum, a, 1, b);
}

rk_status rk_zero_gradient(rk_tensor *zeros, const rk_tensor *value) {
    RK_TRY(rk_tensor_resize(zeros, &value->shape));
    return rk_fill(zeros, 0);
}
