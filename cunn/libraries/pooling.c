/* Average pooling through cuDNN, whose maxima come without indices. */
#include "dnn.h"
#include "libraries/libraries.h"

/* cuDNN's windows are dense, all meet the input, and none hangs over the padding. */
static bool suits(const rk_pool_args *args, const rk_tensor *x, const rk_tensor *y) {
    if (args->kind == RK_POOL_MAX || args->adaptive) return false;
    const rk_window *window = &args->window;
    for (int d = 0; d < RK_WINDOW_DIMS; d++) {
        const int64_t size = window->size[d], step = window->step[d], pad = window->pad[d];
        const int64_t padded = x->size[2 + d] + 2 * pad;
        if (window->dilation[d] != 1 || pad >= size || size > padded || padded + step > INT_MAX ||
            y->size[2 + d] != 1 + (padded - size) / step)
            return false;
    }
    return rk_is_usual_batch(x) && rk_is_usual_batch(y) && rk_cudnn_aligned(x) &&
           rk_cudnn_aligned(y);
}

/* These two leave out the first `dropped` spatial dimensions. */
static rk_status describe_tensor(cudnnTensorDescriptor_t *descriptor, const rk_tensor *x,
                                 int dropped) {
    int size[2 + RK_WINDOW_DIMS];
    const int ndim = RK_LENGTH(size) - dropped;
    for (int d = 0; d < ndim; d++) size[d] = (int)x->size[d < 2 ? d : d + dropped];
    return rk_cudnn_describe(descriptor, x->dtype, ndim, size);
}

static cudnnStatus_t set_windows(cudnnPoolingDescriptor_t windows, const rk_pool_args *args,
                                 int dropped) {
    int size[RK_WINDOW_DIMS], pad[RK_WINDOW_DIMS], step[RK_WINDOW_DIMS];
    for (int d = 0; d < RK_WINDOW_DIMS; d++) {
        size[d] = (int)args->window.size[d];
        pad[d] = (int)args->window.pad[d];
        step[d] = (int)args->window.step[d];
    }
    const cudnnPoolingMode_t mode = args->kind == RK_POOL_AVERAGE
                                        ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                        : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
    return cudnnSetPoolingNdDescriptor(windows, mode, CUDNN_PROPAGATE_NAN, RK_WINDOW_DIMS - dropped,
                                       size + dropped, pad + dropped, step + dropped);
}

static void forget_windows(cudnnPoolingDescriptor_t *windows) {
    if (*windows) cudnnDestroyPoolingDescriptor(*windows);
}

/* In backward, x and y are the gradients. cuDNN also asks for the forward values, which an
 * average's gradient does not depend on, so the gradients are passed for those too. */
static rk_status try_cudnn(rk_stream *stream, const rk_task *task, rk_gpu_kernel_fn *fallback,
                           bool backward) {
    const rk_pool_args *args = task->args;
    const rk_tensor *x = backward ? task->out[0] : task->in[0];
    const rk_tensor *y = backward ? task->in[0] : task->out[0];
    if (!suits(args, x, y)) return fallback(stream, task);
    const int dropped = x->size[2] == 1 && args->window.size[0] == 1;
    RK_DESCRIPTOR(x_shape);
    RK_DESCRIPTOR(y_shape);
    __attribute__((cleanup(forget_windows))) cudnnPoolingDescriptor_t windows = NULL;
    RK_TRY(rk_cudnn_start(stream));
    RK_TRY(describe_tensor(&x_shape, x, dropped));
    RK_TRY(describe_tensor(&y_shape, y, dropped));
    RK_CUDNN_TRY(cudnnCreatePoolingDescriptor(&windows));
    const void *one = RK_CUDNN_FACTOR(x->dtype, 1), *zero = RK_CUDNN_FACTOR(x->dtype, 0);
    cudnnStatus_t result = set_windows(windows, args, dropped);
    if (result == CUDNN_STATUS_SUCCESS && backward)
        result = cudnnPoolingBackward(stream->cudnn, windows, one, y_shape, rk_data(y), y_shape,
                                      rk_data(y), x_shape, rk_data(x), zero, x_shape, rk_data(x));
    else if (result == CUDNN_STATUS_SUCCESS)
        result = cudnnPoolingForward(stream->cudnn, windows, one, x_shape, rk_data(x), zero,
                                     y_shape, rk_data(y));
    return rk_cudnn_refused(result) ? fallback(stream, task) : rk_cudnn_check(result, "a pooling");
}

rk_status rk_library_pool(rk_stream *stream, const rk_task *task, rk_gpu_kernel_fn *fallback) {
    return try_cudnn(stream, task, fallback, false);
}

rk_status rk_library_pool_grad(rk_stream *stream, const rk_task *task, rk_gpu_kernel_fn *fallback) {
    return try_cudnn(stream, task, fallback, true);
}
