/* Copying, and getting a tensor into the form that an operation needs. */
#ifndef RK_OPS_COPY_H
#define RK_OPS_COPY_H

#include "tensor/view.h"

#include <rekindle/arithmetic.h>

/* Resizes `to` like `from`, then copies. */
rk_status rk_assign(rk_tensor *to, const rk_tensor *from);

/* Whether writing to one could change the other, by the storages alone. */
static inline bool rk_may_share(const rk_tensor *a, const rk_tensor *b) {
    const rk_storage *first = a->storage, *second = b->storage;
    return a == b || (first && second && (first == second || first->owner || second->owner));
}

/* Each of these makes `scratch`, an empty tensor of the wanted type, show the values of `x`: as a
 * view where it can, else as a copy. */

/* In the element type and on the device of `scratch`. */
rk_status rk_convert(rk_tensor *scratch, const rk_tensor *x);

/* The same, and contiguous. */
rk_status rk_contiguous(rk_tensor *scratch, const rk_tensor *x);

/* Under `shape`: in row-major order if the counts are equal, else broadcast. */
rk_status rk_conform(rk_tensor *scratch, const rk_tensor *x, const rk_shape *shape);

#endif
