/* The three convolution kernels, through cuDNN.
 *
 * cuDNN wants x, the weight and y aligned, and all in one format. That is the format of the images,
 * so the weight, which stays in Torch7's, is usually copied for each pass. */
#include "convolution/plan.h"
#include "ops/launch.h"
#include "ops/map.h"

#include <limits.h>

/* Each is the tensor of that name or its gradient, as the pass has it. */
typedef struct convolution {
    rk_convolution_pass pass;
    const rk_tensor *x, *weight, *y;
    const rk_convolution_args *args;
    rk_format format;
    bool adds; /* `scale` times the result to what is there */
} convolution;

static bool is_flat(const convolution *work) {
    return work->x->size[2] == 1 && work->y->size[2] == 1 && work->weight->size[2] == 1 &&
           work->args->window.pad[0] == 0;
}

/* A convolution without depth is described as 2D, for which cuDNN has far more algorithms. */
static rk_status describe_problem(rk_problem *problem, const convolution *work) {
    const rk_cuda_settings *settings = &rk_cuda_plugin.settings;
    const rk_window *window = &work->args->window;
    const int dropped = is_flat(work);
    *problem = (rk_problem){work->pass,
                            rk_formatted(work->x, work->format).dtype,
                            work->format.channels_last,
                            (int)work->args->groups,
                            RK_CONVOLUTION_DIMS - dropped,
                            .benchmark = settings->benchmark,
                            .deterministic = settings->deterministic,
                            .fastest = settings->fastest};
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

static cudnnStatus_t execute(cudnnHandle_t handle, const rk_conv_plan *plan,
                             const convolution *work, void *workspace) {
    const void *alpha = RK_CUDNN_FACTOR(work->x->dtype, work->adds ? work->args->scale : 1);
    const void *beta = RK_CUDNN_FACTOR(work->x->dtype, work->adds);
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

/* Runs the plan. It chooses another algorithm if the workspace can no longer be had, or if cuDNN
 * refuses the one that it listed. */
static rk_status run_plan(rk_stream *stream, rk_conv_plan *plan, const convolution *work) {
    for (;;) {
        void *workspace = NULL;
        if (plan->algorithm >= 0 &&
            rk_stream_scratch(stream, &workspace, plan->workspace_bytes) == RK_OK) {
            const cudnnStatus_t result = execute(stream->cudnn, plan, work, workspace);
            if (!rk_cudnn_refused(result)) return rk_cudnn_check(result, "a convolution");
            plan->refused |= 1U << plan->algorithm;
        }
        RK_TRY(rk_conv_plan_choose(plan, stream));
    }
}

/* ---- Bringing the operands to one format ---- */

static const rk_tensor *result_of(const convolution *work) {
    if (work->pass == RK_PASS_FORWARD) return work->y;
    return work->pass == RK_PASS_GRAD_INPUT ? work->x : work->weight;
}

/* Points `*operand` at `copy`, which is empty, unless it suits cuDNN as it is. A weight may be off
 * the alignment after getParameters. */
static rk_status stage(const convolution *given, const rk_tensor **operand, rk_tensor *copy) {
    const rk_tensor *original = *operand;
    if (rk_cudnn_aligned(original) && rk_has_format(original, given->format)) return RK_OK;
    copy->dtype = rk_formatted(original, given->format).dtype;
    RK_TRY(rk_tensor_resize(copy, &original->shape));
    *copy = rk_formatted(copy, given->format);
    *operand = copy;
    return original == result_of(given) ? RK_OK : rk_copy(copy, original);
}

static rk_status store_result(const convolution *given, const rk_tensor *made) {
    rk_tensor result = *result_of(given);
    if (!given->adds) return rk_copy(&result, made);
    const rk_formula sum = {rk_op_add, .a = given->args->scale};
    return rk_launch(rk_kernel_map, &(rk_task){result.dtype, {&result}, {&result, made}, &sum});
}

static rk_status run_staged(rk_stream *stream, rk_conv_plan *plan, const convolution *given) {
    const rk_tensor empty = rk_empty_like(given->x);
    RK_SCRATCH rk_tensor x = empty, weight = empty, y = empty;
    convolution work = *given;
    RK_TRY(stage(given, &work.x, &x));
    RK_TRY(stage(given, &work.weight, &weight));
    RK_TRY(stage(given, &work.y, &y));
    const bool in_place = result_of(&work) == result_of(given);
    work.adds &= in_place;
    RK_TRY(run_plan(stream, plan, &work));
    return in_place ? RK_OK : store_result(given, result_of(&work));
}

static rk_status find_plan(rk_conv_plan **plan, rk_stream *stream, const convolution *work) {
    rk_problem problem;
    RK_TRY(describe_problem(&problem, work));
    return rk_conv_plan_for(plan, stream, &problem);
}

/* Runs in the images' format if cuDNN supports that, and otherwise in the plain one. */
static rk_status run_samples(rk_stream *stream, convolution work) {
    const bool interleaved = !rk_is_contiguous(work.x) || !rk_is_contiguous(work.y);
    work.format = (rk_format){interleaved && is_flat(&work) && work.x->dtype != RK_DOUBLE,
                              work.x->dtype == RK_BFLOAT16};
    rk_conv_plan *plan = NULL;
    if (work.format.channels_last || work.format.bfloat16) {
        RK_TRY(find_plan(&plan, stream, &work));
        const rk_status status = plan->unsupported ? RK_OK : run_staged(stream, plan, &work);
        if (!plan->unsupported) return status;
        work.format = (rk_format){0};
    }
    RK_TRY(find_plan(&plan, stream, &work));
    return run_staged(stream, plan, &work);
}

/* A batch of more elements than cuDNN can count goes in pieces. */
static rk_status run(rk_stream *stream, convolution whole) {
    const int64_t batch = whole.x->size[0];
    const int64_t sample = rk_max(1, rk_max(rk_count(whole.x), rk_count(whole.y)) / batch);
    const int64_t most = rk_max(1, INT_MAX / sample);
    for (int64_t first = 0; first < batch; first += most) {
        const rk_tensor x = rk_narrowed(whole.x, 0, first, rk_min(most, batch - first));
        const rk_tensor y = rk_narrowed(whole.y, 0, first, x.size[0]);
        convolution piece = whole;
        piece.x = &x;
        piece.y = &y;
        RK_TRY(run_samples(stream, piece));
    }
    return RK_OK;
}

/* ---- The kernels ---- */

static rk_status forward(rk_stream *stream, const rk_task *task) {
    const rk_convolution_args *args = task->args;
    const rk_tensor *y = task->out[0];
    RK_TRY(run(stream, (convolution){RK_PASS_FORWARD, task->in[0], task->in[1], y, args}));
    return rk_gpu_finish(stream, y, task->in[2], args->activation);
}

static rk_status grad_input(rk_stream *stream, const rk_task *task) {
    return run(stream, (convolution){RK_PASS_GRAD_INPUT, task->out[0], task->in[1], task->in[0],
                                     task->args});
}

static rk_status grad_weight(rk_stream *stream, const rk_task *task) {
    return run(stream, (convolution){RK_PASS_GRAD_WEIGHT, task->in[0], task->out[0], task->in[1],
                                     task->args, .adds = true});
}

RK_GPU_KERNEL(convolution, forward)
RK_GPU_KERNEL(convolution_grad_input, grad_input)
RK_GPU_KERNEL(convolution_grad_weight, grad_weight)
