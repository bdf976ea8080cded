/* The three convolution kernels, through cuDNN. */
#include "convolution/plan.h"
#include "ops/copy.h"
#include "tensor/view.h"

#include <rekindle/arithmetic.h>

#include <limits.h>

/* Each is the tensor of that name or its gradient, as the pass has it. */
typedef struct convolution {
    rk_pass pass;
    const rk_tensor *x, *weight, *y;
    const rk_convolution_args *args;
} convolution;

static bool is_flat(const convolution *work) {
    return work->x->size[2] == 1 && work->y->size[2] == 1 && work->weight->size[2] == 1 &&
           work->args->window.pad[0] == 0;
}

/* Without a depth it is a problem in two dimensions, for which cuDNN has far more algorithms. */
static rk_status state_problem(rk_problem *problem, const convolution *work) {
    const rk_cuda_settings *settings = &rk_cuda_plugin.settings;
    const rk_window *window = &work->args->window;
    const int dropped = is_flat(work);
    *problem = (rk_problem){work->pass,
                            work->x->dtype,
                            (int)work->args->groups,
                            RK_CONVOLUTION_DIMS - dropped,
                            .benchmark = settings->benchmark,
                            .deterministic = settings->deterministic,
                            .tf32 = settings->tf32_convolutions};
    int64_t largest = rk_max(rk_count(work->weight), rk_max(rk_count(work->x), rk_count(work->y)));
    for (int d = 0; d < problem->ndim; d++) {
        const int from = d < 2 ? d : d + dropped;
        problem->x[d] = (int)work->x->size[from];
        problem->weight[d] = (int)work->weight->size[from];
        problem->y[d] = (int)work->y->size[from];
    }
    for (int d = dropped; d < RK_WINDOW_DIMS; d++) {
        problem->step[d - dropped] = (int)window->step[d];
        problem->pad[d - dropped] = (int)window->pad[d];
        problem->dilation[d - dropped] = (int)window->dilation[d];
        largest = rk_max(largest, window->step[d] | window->pad[d] | window->dilation[d]);
    }
    if (largest <= INT_MAX) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "cannot convolve %s with %s on a GPU: cuDNN counts to %d",
                   RK_SIZES(work->x), RK_SIZES(work->weight), INT_MAX);
}

static cudnnStatus_t execute(cudnnHandle_t handle, const rk_plan *plan, const convolution *work,
                             void *workspace) {
    const bool adds = work->pass == RK_PASS_GRAD_WEIGHT;
    const void *alpha = RK_CUDNN_FACTOR(work->x->dtype, adds ? work->args->scale : 1);
    const void *beta = RK_CUDNN_FACTOR(work->x->dtype, adds);
    void *x = rk_data(work->x), *weight = rk_data(work->weight), *y = rk_data(work->y);
    const size_t bytes = plan->workspace_bytes;
    if (work->pass == RK_PASS_FORWARD)
        return cudnnConvolutionForward(handle, alpha, plan->x, x, plan->weight, weight,
                                       plan->convolution, plan->algorithm, workspace, bytes, beta,
                                       plan->y, y);
    if (work->pass == RK_PASS_GRAD_INPUT)
        return cudnnConvolutionBackwardData(handle, alpha, plan->weight, weight, plan->y, y,
                                            plan->convolution, plan->algorithm, workspace, bytes,
                                            beta, plan->x, x);
    return cudnnConvolutionBackwardFilter(handle, alpha, plan->x, x, plan->y, y, plan->convolution,
                                          plan->algorithm, workspace, bytes, beta, plan->weight,
                                          weight);
}

/* It chooses again if memory has become scarce, or if cuDNN goes back on its offer. */
static rk_status run_aligned(rk_stream *stream, const convolution *work) {
    rk_problem problem;
    rk_plan *plan = NULL;
    RK_TRY(state_problem(&problem, work));
    RK_TRY(rk_plan_for(&plan, stream, &problem));
    for (;;) {
        void *workspace = NULL;
        if (rk_stream_scratch(stream, &workspace, plan->workspace_bytes) == RK_OK) {
            const cudnnStatus_t result = execute(stream->cudnn, plan, work, workspace);
            if (!rk_cudnn_refused(result)) return rk_cudnn_check(result, "a convolution");
            plan->refused |= 1U << plan->algorithm;
        }
        RK_TRY(rk_cuda_check_not_recording());
        RK_TRY(rk_plan_choose(plan, stream));
    }
}

/* Points `*operand` at a copy if it is not aligned, as a weight may be after getParameters. */
static rk_status align(const rk_tensor **operand, rk_tensor *copy) {
    if (rk_cudnn_aligned(*operand)) return RK_OK;
    RK_TRY(rk_assign(copy, *operand));
    *operand = copy;
    return RK_OK;
}

static const rk_tensor *result_of(const convolution *work) {
    if (work->pass == RK_PASS_FORWARD) return work->y;
    return work->pass == RK_PASS_GRAD_INPUT ? work->x : work->weight;
}

static rk_status run_samples(rk_stream *stream, const convolution *given) {
    const rk_tensor empty = rk_empty_like(given->x);
    RK_SCRATCH rk_tensor x = empty, weight = empty, y = empty;
    convolution work = *given;
    RK_TRY(align(&work.x, &x));
    RK_TRY(align(&work.weight, &weight));
    RK_TRY(align(&work.y, &y));
    RK_TRY(run_aligned(stream, &work));
    rk_tensor result = *result_of(given);
    return rk_copy(&result, result_of(&work));
}

/* A batch of more elements than cuDNN can count goes in pieces. */
static rk_status run(rk_stream *stream, convolution whole) {
    const int64_t batch = whole.x->size[0];
    const int64_t sample = rk_max(1, rk_max(rk_count(whole.x), rk_count(whole.y)) / batch);
    const int64_t most = rk_max(1, INT_MAX / sample);
    for (int64_t first = 0; first < batch; first += most) {
        const rk_tensor x = rk_narrowed(whole.x, 0, first, rk_min(most, batch - first));
        const rk_tensor y = rk_narrowed(whole.y, 0, first, x.size[0]);
        RK_TRY(run_samples(stream, &(convolution){whole.pass, &x, whole.weight, &y, whole.args}));
    }
    return RK_OK;
}

static rk_status forward(rk_stream *stream, const rk_task *task) {
    rk_tensor *y = task->out[0];
    RK_TRY(run(stream, (convolution){RK_PASS_FORWARD, task->in[0], task->in[1], y, task->args}));
    if (!task->in[2]) return RK_OK;
    const rk_tensor column = rk_reshaped(task->in[2], RK_SHAPE(y->size[1], 1, 1, 1));
    const rk_tensor bias = rk_expanded(&column, &y->shape);
    return rk_add(y, y, 1, &bias);
}

static rk_status grad_input(rk_stream *stream, const rk_task *task) {
    return run(stream, (convolution){RK_PASS_GRAD_INPUT, task->out[0], task->in[1], task->in[0],
                                     task->args});
}

static rk_status grad_weight(rk_stream *stream, const rk_task *task) {
    return run(stream, (convolution){RK_PASS_GRAD_WEIGHT, task->in[0], task->out[0], task->in[1],
                                     task->args});
}

RK_GPU_KERNEL(convolution, forward)
RK_GPU_KERNEL(convolution_grad_input, grad_input)
RK_GPU_KERNEL(convolution_grad_weight, grad_weight)
