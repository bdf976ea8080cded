/* Kernels that cuDNN or cuBLAS runs where it can, with one of ours as the fallback. */
#ifndef RK_CUNN_LIBRARIES_LIBRARIES_H
#define RK_CUNN_LIBRARIES_LIBRARIES_H

#include "gpu.h"

#include <limits.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each runs the task in a library, or else passes it untouched to `fallback`. */
rk_status rk_library_batch_norm(rk_stream *stream, const rk_task *task, rk_gpu_kernel_fn *fallback);
rk_status rk_library_batch_norm_grad(rk_stream *stream, const rk_task *task,
                                     rk_gpu_kernel_fn *fallback);
rk_status rk_library_linear(rk_stream *stream, const rk_task *task, rk_gpu_kernel_fn *fallback);
rk_status rk_library_linear_grad(rk_stream *stream, const rk_task *task,
                                 rk_gpu_kernel_fn *fallback);
rk_status rk_library_pool(rk_stream *stream, const rk_task *task, rk_gpu_kernel_fn *fallback);
rk_status rk_library_pool_grad(rk_stream *stream, const rk_task *task, rk_gpu_kernel_fn *fallback);

/* Registers the kernel `name`, which tries the library and then `fallback`. */
#define RK_LIBRARY_KERNEL(name, fallback)                                                          \
    static rk_status library_##name(rk_stream *stream, const rk_task *task) {                      \
        return rk_library_##name(stream, task, fallback);                                          \
    }                                                                                              \
    RK_GPU_KERNEL(name, library_##name)

/* Whether a batch is in the plain format, and small enough for cuDNN. cuDNN counts in ints, and
 * documents no limit for a batch or its channels. UINT16_MAX fits every dimension of a CUDA grid,
 * so no launch inside cuDNN can fail on it. */
static inline bool rk_is_usual_batch(const rk_tensor *x) {
    return rk_is_contiguous(x) && x->dtype != RK_BFLOAT16 && x->size[0] <= UINT16_MAX &&
           x->size[1] <= UINT16_MAX && rk_count(x) < INT_MAX;
}

#ifdef __cplusplus
}
#endif
#endif
