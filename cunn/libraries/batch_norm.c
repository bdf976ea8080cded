/* Batch normalisation in training, through cuDNN. Like our kernels, it moves the running variance
 * toward the unbiased one and saves 1 / sqrt(variance + epsilon), so either may follow the other.
 */
#include "dnn.h"
#include "libraries/libraries.h"

#include <rekindle/arithmetic.h>

#include <float.h>

/* cuDNN would divide by 0 for a constant channel without an epsilon. Rows, which may be the pixels
 * of channels-last images, have kernels of ours that are made for them. */
static bool suits(const rk_task *task) {
    const rk_batch_norm_args *args = task->args;
    const rk_tensor *x = task->in[0];
    for (int i = 0; i < RK_MAX_INPUTS; i++)
        if (!rk_cudnn_aligned(task->in[i])) return false;
    for (int i = 0; i < RK_MAX_RESULTS; i++)
        if (!rk_cudnn_aligned(task->out[i])) return false;
    return args->training && args->epsilon >= FLT_MIN && x->size[2] > 1 && rk_is_usual_batch(x);
}

static rk_status describe(cudnnTensorDescriptor_t *batch, cudnnTensorDescriptor_t *channels,
                          const rk_tensor *x) {
    const int size[] = {(int)x->size[0], (int)x->size[1], (int)x->size[2], 1};
    RK_TRY(rk_cudnn_describe(batch, x->dtype, 4, size));
    return rk_cudnn_describe(channels, x->dtype, 4, (int[]){1, size[1], 1, 1});
}

/* cuDNN requires every parameter and gradient. If `*operand` is absent, this points it at `spare`,
 * filled with `value` for each channel of x. */
static rk_status supply(const rk_tensor **operand, rk_tensor *spare, const rk_tensor *x,
                        double value) {
    if (*operand) return RK_OK;
    *operand = spare;
    RK_TRY(rk_tensor_resize(spare, RK_SHAPE(x->size[1])));
    return rk_fill(spare, value);
}

rk_status rk_library_batch_norm(rk_stream *stream, const rk_task *task,
                                rk_gpu_kernel_fn *fallback) {
    const rk_batch_norm_args *args = task->args;
    const rk_tensor *x = task->in[0], *weight = task->in[1], *bias = task->in[2];
    const rk_tensor *y = task->out[0], *mean = task->out[1], *inverse = task->out[2];
    const rk_tensor *running_mean = task->out[3], *running_variance = task->out[4];
    if (!suits(task) || !running_mean != !running_variance) return fallback(stream, task);
    RK_SCRATCH rk_tensor ones = rk_empty_like(x), zeros = ones;
    RK_TRY(supply(&weight, &ones, x, 1));
    RK_TRY(supply(&bias, &zeros, x, 0));
    RK_DESCRIPTOR(batch);
    RK_DESCRIPTOR(channels);
    RK_TRY(describe(&batch, &channels, x));
    RK_TRY(rk_cudnn_start(stream));
    const cudnnStatus_t result = cudnnBatchNormalizationForwardTraining(
        stream->cudnn, CUDNN_BATCHNORM_SPATIAL, RK_CUDNN_FACTOR(x->dtype, 1),
        RK_CUDNN_FACTOR(x->dtype, 0), batch, rk_data(x), batch, rk_data(y), channels,
        rk_data(weight), rk_data(bias), args->momentum, rk_data(running_mean),
        rk_data(running_variance), args->epsilon, rk_data(mean), rk_data(inverse));
    return rk_cudnn_refused(result) ? fallback(stream, task)
                                    : rk_cudnn_check(result, "a batch normalisation");
}

/* cuDNN always writes dx, so without one it would need memory for a whole batch. */
rk_status rk_library_batch_norm_grad(rk_stream *stream, const rk_task *task,
                                     rk_gpu_kernel_fn *fallback) {
    const rk_batch_norm_args *args = task->args;
    const rk_tensor *x = task->in[0], *dy = task->in[1], *weight = task->in[4];
    const rk_tensor *mean = task->in[2], *inverse = task->in[3];
    const rk_tensor *dx = task->out[0], *dweight = task->out[1], *dbias = task->out[2];
    if (!suits(task) || !dx) return fallback(stream, task);
    RK_SCRATCH rk_tensor ones = rk_empty_like(x), unused_dweight = ones, unused_dbias = ones;
    RK_TRY(supply(&weight, &ones, x, 1));
    RK_TRY(supply(&dweight, &unused_dweight, x, 0));
    RK_TRY(supply(&dbias, &unused_dbias, x, 0));
    RK_DESCRIPTOR(batch);
    RK_DESCRIPTOR(channels);
    RK_TRY(describe(&batch, &channels, x));
    RK_TRY(rk_cudnn_start(stream));
    const void *one = RK_CUDNN_FACTOR(x->dtype, 1), *zero = RK_CUDNN_FACTOR(x->dtype, 0);
    const cudnnStatus_t result = cudnnBatchNormalizationBackward(
        stream->cudnn, CUDNN_BATCHNORM_SPATIAL, one, zero, RK_CUDNN_FACTOR(x->dtype, args->scale),
        one, batch, rk_data(x), batch, rk_data(dy), batch, rk_data(dx), channels, rk_data(weight),
        rk_data(dweight), rk_data(dbias), args->epsilon, rk_data(mean), rk_data(inverse));
    return rk_cudnn_refused(result) ? fallback(stream, task)
                                    : rk_cudnn_check(result, "a batch normalisation's gradient");
}
