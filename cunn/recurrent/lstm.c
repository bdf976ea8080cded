/* The LSTM kernels, through cuDNN. */
#include "ops/copy.h"
#include "recurrent/network.h"

#include <limits.h>

/* A state as cuDNN takes it: two tensors of directions x batch x units. */
typedef struct parts {
    rk_tensor h, c;
} parts;

static void drop(parts *state) {
    rk_tensor_clear(&state->h);
    rk_tensor_clear(&state->c);
}

#define PARTS(name) __attribute__((cleanup(drop))) parts name = {0}

static rk_status split(parts *state, const rk_tensor *whole) {
    const rk_tensor h = rk_selected(whole, 1, 0), c = rk_selected(whole, 1, 1);
    state->h = state->c = rk_empty_like(whole);
    RK_TRY(rk_assign(&state->h, &h));
    return rk_assign(&state->c, &c);
}

static rk_status join(const rk_tensor *whole, const parts *state) {
    rk_tensor h = rk_selected(whole, 1, 0), c = rk_selected(whole, 1, 1);
    RK_TRY(rk_copy(&h, &state->h));
    return rk_copy(&c, &state->c);
}

/* Makes `scratch` show a tensor, or a copy if it lies off the alignment that cuDNN wants. */
static rk_status aligned(rk_tensor *scratch, const rk_tensor *x) {
    return rk_cudnn_aligned(x) ? rk_contiguous(scratch, x) : rk_assign(scratch, x);
}

/* cuDNN does not promise the same bits on every run of a recurrent network. */
static rk_status measure(rk_stream *stream, const rk_task *task) {
    const rk_lstm_args *n = task->args;
    const rk_cuda_settings *settings = &rk_cuda_plugin.settings;
    const int64_t width = 4 * n->directions * n->units;
    n->answer->refused = settings->deterministic || (n->inputs + n->units + 2) * width > INT_MAX ||
                         n->steps * n->batch * rk_max(n->inputs, width) > INT_MAX;
    if (n->answer->refused) return RK_OK;
    RK_NETWORK(network);
    RK_TRY(rk_network_describe(&network, stream, task));
    /* The last bit of the length tells the precisions apart, so that neither reads the other's. */
    const int64_t pairs = (int64_t)network.reserve_bytes / rk_dtype_size(task->type) / 2 + 1;
    n->answer->room = 2 * pairs + settings->tf32_convolutions;
    return RK_OK;
}

/* In each pass the workspace comes last, since an allocation may take it back. */

static rk_status forward(rk_stream *stream, const rk_task *task) {
    RK_NETWORK(net);
    PARTS(first);
    PARTS(last);
    RK_SCRATCH rk_tensor weights = rk_empty_like(task->in[0]), x = weights, y = weights;
    void *workspace = NULL;
    RK_TRY(rk_network_prepare(&net, stream, task));
    RK_TRY(rk_network_pack(&net, &weights, task->in[1], task->in[2]));
    RK_TRY(aligned(&x, task->in[0]));
    RK_TRY(aligned(&y, task->out[0]));
    RK_TRY(split(&first, task->in[3]));
    RK_TRY(split(&last, task->in[3]));
    RK_TRY(rk_stream_scratch(stream, &workspace, net.workspace_bytes));
    const cudnnStatus_t result = cudnnRNNForward(
        net.handle, net.rnn, CUDNN_FWD_MODE_TRAINING, rk_data(&net.lengths), net.x, rk_data(&x),
        net.y, rk_data(&y), net.state, rk_data(&first.h), rk_data(&last.h), net.state,
        rk_data(&first.c), rk_data(&last.c), net.weight_bytes, rk_data(&weights),
        net.workspace_bytes, workspace, net.reserve_bytes, rk_data(task->out[2]));
    RK_TRY(rk_network_check(&net, result, "cudnnRNNForward"));
    RK_TRY(rk_copy(task->out[0], &y));
    return join(task->out[1], &last);
}

static rk_status backward(rk_stream *stream, const rk_task *task) {
    RK_NETWORK(net);
    PARTS(first);
    PARTS(dfirst);
    PARTS(dlast);
    RK_SCRATCH rk_tensor weights = rk_empty_like(task->in[0]), y = weights, dy = y, dx = y;
    void *workspace = NULL;
    RK_TRY(rk_network_prepare(&net, stream, task));
    RK_TRY(rk_network_pack(&net, &weights, task->in[1], task->in[2]));
    RK_TRY(aligned(&y, task->in[0]));
    RK_TRY(aligned(&dy, task->in[4]));
    RK_TRY(aligned(&dx, task->out[0]));
    RK_TRY(split(&first, task->in[3]));
    RK_TRY(split(&dlast, task->out[1]));
    RK_TRY(split(&dfirst, task->out[1]));
    RK_TRY(rk_stream_scratch(stream, &workspace, net.workspace_bytes));
    const cudnnStatus_t result = cudnnRNNBackwardData_v8(
        net.handle, net.rnn, rk_data(&net.lengths), net.y, rk_data(&y), rk_data(&dy), net.x,
        rk_data(&dx), net.state, rk_data(&first.h), rk_data(&dlast.h), rk_data(&dfirst.h),
        net.state, rk_data(&first.c), rk_data(&dlast.c), rk_data(&dfirst.c), net.weight_bytes,
        rk_data(&weights), net.workspace_bytes, workspace, net.reserve_bytes,
        rk_data(task->out[2]));
    RK_TRY(rk_network_check(&net, result, "cudnnRNNBackwardData_v8"));
    RK_TRY(rk_copy(task->out[0], &dx));
    return join(task->out[1], &dfirst);
}

/* cuDNN has no scale, and can only add, so it adds to zeros. */
static rk_status grad_weight(rk_stream *stream, const rk_task *task) {
    RK_NETWORK(net);
    PARTS(first);
    RK_SCRATCH rk_tensor sums = rk_empty_like(task->in[0]), x = sums, y = sums;
    void *workspace = NULL;
    RK_TRY(rk_network_prepare(&net, stream, task));
    RK_TRY(rk_network_zeros(&net, &sums));
    RK_TRY(aligned(&x, task->in[0]));
    RK_TRY(aligned(&y, task->in[1]));
    RK_TRY(split(&first, task->in[2]));
    RK_TRY(rk_stream_scratch(stream, &workspace, net.workspace_bytes));
    RK_CUDNN_TRY(cudnnRNNBackwardWeights_v8(
        net.handle, net.rnn, CUDNN_WGRAD_MODE_ADD, rk_data(&net.lengths), net.x, rk_data(&x),
        net.state, rk_data(&first.h), net.y, rk_data(&y), net.weight_bytes, rk_data(&sums),
        net.workspace_bytes, workspace, net.reserve_bytes, rk_data(task->out[2])));
    return rk_network_accumulate(&net, &sums, task->out[0], task->out[1]);
}

/* The kernel `name`, for which a refusal is no failure. */
#define REFUSABLE(name, function)                                                                  \
    static rk_status try_##name(rk_stream *stream, const rk_task *task) {                          \
        const rk_status status = function(stream, task);                                           \
        return ((const rk_lstm_args *)task->args)->answer->refused ? RK_OK : status;               \
    }                                                                                              \
    RK_GPU_KERNEL(name, try_##name)

REFUSABLE(lstm_room, measure)
REFUSABLE(lstm, forward)
REFUSABLE(lstm_grad_input, backward)
RK_GPU_KERNEL(lstm_grad_weight, grad_weight)
