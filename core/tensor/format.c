#include "tensor/format.h"

rk_tensor rk_formatted(const rk_tensor *x, rk_format format) {
    rk_tensor view = rk_reshaped(x, &x->shape);
    view.dtype = format.bfloat16 ? RK_BFLOAT16 : rk_plain_dtype(x->dtype);
    if (!format.channels_last || x->ndim < 2) return view;
    view.stride[1] = 1;
    for (int d = 2; d < x->ndim; d++) view.stride[d] *= x->size[1];
    return view;
}

bool rk_has_format(const rk_tensor *x, rk_format format) {
    const rk_tensor wanted = rk_formatted(x, format);
    return wanted.dtype == x->dtype && rk_same_view(x, &wanted);
}
