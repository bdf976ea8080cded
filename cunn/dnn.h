/* What all calls to cuDNN share. */
#ifndef RK_CUNN_DNN_H
#define RK_CUNN_DNN_H

#include "gpu.h"

#include <cudnn.h>

/* Returns from the calling function if a call to cuDNN fails. */
#define RK_CUDNN_TRY(call) RK_TRY(rk_cudnn_check((call), #call))

rk_status rk_cudnn_check(cudnnStatus_t result, const char *call);

/* Whether a call failed only because cuDNN has no kernel for it. */
static inline bool rk_cudnn_refused(cudnnStatus_t result) {
    return CUDNN_STATUS_CATEGORY(result) == CUDNN_STATUS_NOT_SUPPORTED;
}

/* Whether a tensor, if there is one, has the alignment that cuDNN's fast kernels need. */
static inline bool rk_cudnn_aligned(const rk_tensor *tensor) {
    return (uintptr_t)rk_data(tensor) % 16 == 0;
}

static inline cudnnDataType_t rk_cudnn_type(rk_dtype dtype) {
    if (dtype == RK_BFLOAT16) return CUDNN_DATA_BFLOAT16;
    return dtype == RK_FLOAT ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
}

/* The address of a factor for operands of `dtype`, valid until the end of the enclosing block. */
#define RK_CUDNN_FACTOR(dtype, value)                                                              \
    ((dtype) == RK_DOUBLE ? (const void *)&(double){value} : &(float){(float)(value)})

/* Gives the stream its cuDNN handle, unless it has one. */
rk_status rk_cudnn_start(rk_stream *stream);

/* Declares a tensor descriptor that is destroyed at the end of the scope. */
#define RK_DESCRIPTOR(name)                                                                        \
    __attribute__((cleanup(rk_cudnn_forget))) cudnnTensorDescriptor_t name = NULL

/* Makes the descriptor of a contiguous floating-point tensor, of at most INT_MAX elements. The
 * caller forgets it, even after a failure. */
rk_status rk_cudnn_describe(cudnnTensorDescriptor_t *descriptor, rk_dtype dtype, int ndim,
                            const int *size);
void rk_cudnn_forget(cudnnTensorDescriptor_t *descriptor);

#endif
