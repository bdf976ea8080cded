/* What every host does to the tensors in a value. */
#ifndef RK_GRAPH_SUM_H
#define RK_GRAPH_SUM_H

#include "tensor/tensor.h"

/* sum = a + b, without broadcasting. `a` may be `sum`. A term that is NULL or empty, as from a
 * module that computes no gradInput, counts for nothing; at least one is not NULL. */
rk_status rk_sum_gradients(rk_tensor *sum, const rk_tensor *a, const rk_tensor *b);

rk_status rk_zero_gradient(rk_tensor *zeros, const rk_tensor *value);

/* Counts the certain writes to a tensor's storage, which are the low half of its version. 0 for a
 * tensor that is NULL or has no storage. */
static inline uint32_t rk_version_of(const rk_tensor *tensor) {
    return tensor && tensor->storage ? (uint32_t)rk_storage_version(tensor->storage) : 0;
}

#endif
