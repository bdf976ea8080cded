/* One tensor in several threads, any of which may resize it or point it elsewhere.
 *
 * An operation reads a tensor's sizes many times, so they must not change under it. Each thread
 * therefore has a tensor of its own, linked to the others. A change to one is published, and
 * another takes it up only when its own thread calls rk_tensor_refresh, before an operation. The
 * storages are marked as shared, so the memory that an outdated tensor shows is still there. */
#ifndef RK_TENSOR_LINK_H
#define RK_TENSOR_LINK_H

#include "tensor/tensor.h"

/* Makes a tensor for another thread, linked to `source`, which must be on the heap. */
rk_status rk_tensor_link(rk_tensor **linked, rk_tensor *source);

/* The address of the first of the linked tensors, which is not used again while any is alive. */
const void *rk_tensor_identity(const rk_tensor *tensor);

/* These three require a linked tensor. rk_link_free frees the struct, which has `bytes`. */
void rk_link_publish(const rk_tensor *tensor);
void rk_link_refresh(rk_tensor *tensor);
void rk_link_free(rk_tensor *tensor, size_t bytes);

/* To be called after a change to the tensor's layout or storage. */
static inline void rk_tensor_publish(const rk_tensor *tensor) {
    if (tensor->link) rk_link_publish(tensor);
}

/* Takes up what other threads have published. Returns its argument, which may be NULL. */
static inline rk_tensor *rk_tensor_refresh(rk_tensor *tensor) {
    if (tensor && tensor->link) rk_link_refresh(tensor);
    return tensor;
}

#endif
