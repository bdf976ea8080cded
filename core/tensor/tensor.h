/* The inside of a tensor.
 *
 * Invariant: every size is at least 1, no stride is negative, and a tensor that has dimensions
 * has a storage. Whether the view still lies inside that storage is checked at each use.
 *
 * A tensor lives in one of three ways:
 *   on the heap, from rk_tensor_new, counted and owning a reference to its storage;
 *   as a scratch variable (RK_SCRATCH), which owns one until the end of its scope;
 *   as a borrowed view, a plain copy of the struct, which owns nothing and is never resized. */
#ifndef RK_TENSOR_TENSOR_H
#define RK_TENSOR_TENSOR_H

#include "tensor/shape.h"
#include "tensor/storage.h"

#include <stddef.h>

struct rk_tensor {
    union {
        rk_shape shape;
        struct {
            int ndim;
            int64_t size[RK_MAX_DIMS];
        };
    };
    int64_t stride[RK_MAX_DIMS];
    int64_t offset;
    rk_storage *storage;
    struct rk_link *link; /* to its counterparts in other threads, if any; see link.h */
    rk_device *home;      /* where its first storage will go; rk_device_of gives its device now */
    rk_dtype dtype;
    bool on_loan; /* it is a layer's result that aliases the caller's tensor; see layer/run.c */
};

/* RK_SCRATCH rk_tensor sum = rk_empty_like(x); */
#define RK_SCRATCH __attribute__((cleanup(rk_tensor_clear)))

/* The element type and device as "Float" or "Float on cuda:1", for use within one expression. */
#define RK_TYPE_NAME(tensor) (rk_type_text(tensor).text)

rk_text rk_type_text(const rk_tensor *tensor);

static inline rk_device *rk_device_of(const rk_tensor *tensor) {
    return tensor->storage ? tensor->storage->device : tensor->home;
}

static inline rk_tensor rk_empty(rk_device *device, rk_dtype dtype) {
    rk_tensor empty = {.home = device, .dtype = dtype};
    return empty;
}

static inline rk_tensor rk_empty_like(const rk_tensor *model) {
    return rk_empty(rk_device_of(model), model->dtype);
}

static inline int64_t rk_count(const rk_tensor *tensor) {
    return rk_shape_count(&tensor->shape);
}

/* How many storage elements lie between the first element and the last, both included. */
static inline int64_t rk_span(const rk_tensor *tensor) {
    int64_t span = tensor->ndim > 0;
    for (int d = 0; d < tensor->ndim; d++) span += (tensor->size[d] - 1) * tensor->stride[d];
    return span;
}

static inline bool rk_is_contiguous(const rk_tensor *tensor) {
    int64_t expected = 1;
    for (int d = tensor->ndim - 1; d >= 0; d--) {
        if (tensor->size[d] > 1 && tensor->stride[d] != expected) return false;
        expected *= tensor->size[d];
    }
    return true;
}

/* The address of the first element on its device, for kernels; NULL for an absent tensor. */
static inline void *rk_data(const rk_tensor *tensor) {
    if (!tensor || !tensor->storage || !tensor->storage->data) return NULL;
    return (char *)tensor->storage->data + rk_dtype_bytes(tensor->dtype, tensor->offset);
}

/* Whether the two show the very same elements in the same arrangement. */
bool rk_same_view(const rk_tensor *a, const rk_tensor *b);

/* Whether the two have one element type and one kind of device. */
bool rk_same_type(const rk_tensor *a, const rk_tensor *b);
rk_status rk_check_same_type(const rk_tensor *a, const rk_tensor *b);

/* Fails unless the elements are Float or Double. */
rk_status rk_check_float_or_double(const rk_tensor *tensor);

/* Fails if the storage has been shrunk from under the view. */
rk_status rk_check_bounds(const rk_tensor *tensor);

/* Makes the tensor empty and drops its storage. */
void rk_tensor_clear(rk_tensor *tensor);

/* Lays any view over `storage`, which it must fit. NULL or negative strides mean row-major. */
rk_status rk_tensor_set_storage(rk_tensor *tensor, rk_storage *storage, int64_t offset,
                                const rk_shape *shape, const int64_t *stride);

/* Declares that the present values will be read again, so that a layer asked to work in place
 * uses a buffer of its own instead. The next write to the storage lifts the declaration. */
static inline void rk_tensor_keep(const rk_tensor *tensor) {
    rk_storage *storage = tensor->storage;
    if (storage) __atomic_store_n(&storage->kept, rk_storage_version(storage), __ATOMIC_RELAXED);
}

static inline bool rk_tensor_is_kept(const rk_tensor *tensor) {
    const rk_storage *storage = tensor->storage;
    return storage &&
           __atomic_load_n(&storage->kept, __ATOMIC_RELAXED) == rk_storage_version(storage);
}

#endif
