/* The cache of plans, and the choice of an algorithm. */
#include "convolution/plan.h"

#include "base/heap.h"

#include <string.h>

/* Inputs of ever new sizes must not fill the memory, so the cache starts again at MAX_PLANS. */
enum { BUCKETS = 1024, MAX_PLANS = 4096, MOST_CANDIDATES = 24 };

/* Only the FFT algorithms ask for more, and gain little by it. */
static const size_t modest_workspace = (size_t)1 << 30;

typedef struct rk_conv_plans {
    rk_conv_plan *bucket[BUCKETS];
    int count;
} plans;

typedef struct candidate {
    int algorithm;
    cudnnMathType_t math;
    bool works, deterministic;
} candidate;

/* The three passes differ in their names and in the order of their descriptors. */
#define EACH_PASS(X, plan)                                                                         \
    switch ((plan)->problem.pass) {                                                                \
    case RK_PASS_FORWARD: X(Forward, Fwd, (plan)->x, (plan)->weight, (plan)->y);                   \
    case RK_PASS_GRAD_INPUT: X(BackwardData, BwdData, (plan)->weight, (plan)->y, (plan)->x);       \
    default: X(BackwardFilter, BwdFilter, (plan)->x, (plan)->y, (plan)->weight);                   \
    }

/* Lists them best first. Timing them uses memory of cuDNN's own, and waits for the GPU. */
static rk_status list_candidates(candidate *list, int *count, const rk_conv_plan *plan,
                                 cudnnHandle_t handle, bool timed) {
#define LIST(Pass, Short, first, second, result)                                                   \
    {                                                                                              \
        cudnnConvolution##Short##AlgoPerf_t found[MOST_CANDIDATES];                                \
        const cudnnStatus_t status = (timed ? cudnnFindConvolution##Pass##Algorithm                \
                                            : cudnnGetConvolution##Pass##Algorithm_v7)(            \
            handle, first, second, plan->convolution, result, MOST_CANDIDATES, count, found);      \
        RK_TRY(rk_cudnn_check(status, "the search for a convolution algorithm"));                  \
        for (int i = 0; i < *count; i++)                                                           \
            list[i] = (candidate){found[i].algo, found[i].mathType,                                \
                                  found[i].status == CUDNN_STATUS_SUCCESS,                         \
                                  found[i].determinism == CUDNN_DETERMINISTIC};                    \
        return RK_OK;                                                                              \
    }
    EACH_PASS(LIST, plan)
}

/* Fails for an algorithm that does not suit the plan. */
static cudnnStatus_t measure_workspace(rk_conv_plan *plan, cudnnHandle_t handle) {
#define MEASURE(Pass, Short, first, second, result)                                                \
    return cudnnGetConvolution##Pass##WorkspaceSize(                                               \
        handle, first, second, plan->convolution, result, plan->algorithm, &plan->workspace_bytes)
    EACH_PASS(MEASURE, plan)
}

/* cuDNN's default for floats is TF32, and ALLOW_CONVERSION would even round them to half. bfloat16
 * gets the tensor cores only with CUDNN_TENSOR_OP_MATH. */
static rk_status set_precision(const rk_conv_plan *plan, cudnnMathType_t math) {
    if (math == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) math = CUDNN_TENSOR_OP_MATH;
    if (plan->problem.dtype == RK_FLOAT && !plan->problem.fastest) math = CUDNN_FMA_MATH;
    RK_CUDNN_TRY(cudnnSetConvolutionMathType(plan->convolution, math));
    return RK_OK;
}

/* Whether an algorithm sums just the products that a result is defined by. The others, Winograd and
 * FFT, mix all the values of a tile: one NaN spoils its neighbours, and a small result beside large
 * ones can get the wrong sign. The CPU checks Winograd's results, but cuDNN does not. */
static bool is_direct_sum(rk_convolution_pass pass, int algorithm) {
    static const unsigned direct[] = {
        [RK_PASS_FORWARD] = 1U << CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM |
                            1U << CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM |
                            1U << CUDNN_CONVOLUTION_FWD_ALGO_GEMM |
                            1U << CUDNN_CONVOLUTION_FWD_ALGO_DIRECT,
        [RK_PASS_GRAD_INPUT] =
            1U << CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 | 1U << CUDNN_CONVOLUTION_BWD_DATA_ALGO_1,
        [RK_PASS_GRAD_WEIGHT] = 1U << CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 |
                                1U << CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 |
                                1U << CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3,
    };
    return direct[pass] >> algorithm & 1;
}

static bool is_allowed(const rk_conv_plan *plan, const candidate *option) {
    const rk_problem *problem = &plan->problem;
    return option->works && !(plan->refused >> option->algorithm & 1) &&
           (option->deterministic || !problem->deterministic) &&
           (problem->fastest || is_direct_sum(problem->pass, option->algorithm));
}

static rk_status choose_among(rk_conv_plan *plan, rk_stream *stream, bool timed,
                              size_t most_bytes) {
    candidate list[MOST_CANDIDATES + 1];
    int count = 0;
    bool short_of_memory = false;
    const bool narrow = plan->problem.dtype == RK_BFLOAT16;
    const cudnnMathType_t usual = narrow ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
    RK_TRY(set_precision(plan, usual));
    RK_TRY(list_candidates(list, &count, plan, stream->cudnn, timed));
    /* In all three passes, algorithm 1 is deterministic and takes nearly any problem. */
    if (!timed) list[count++] = (candidate){1, usual, true, true};
    for (const candidate *option = list; option < list + count; option++) {
        if (!is_allowed(plan, option)) continue;
        plan->algorithm = option->algorithm;
        RK_TRY(set_precision(plan, option->math));
        if (measure_workspace(plan, stream->cudnn) != CUDNN_STATUS_SUCCESS ||
            plan->workspace_bytes > most_bytes)
            continue;
        void *workspace = NULL;
        const rk_status status = rk_stream_scratch(stream, &workspace, plan->workspace_bytes);
        if (status != RK_ERROR_MEMORY) return status;
        short_of_memory = true;
    }
    if (short_of_memory) return RK_ERROR_MEMORY;
    return rk_fail(RK_ERROR_DEVICE, "cuDNN has no %salgorithm for this convolution",
                   plan->problem.deterministic ? "deterministic " : "");
}

rk_status rk_conv_plan_choose(rk_conv_plan *plan, rk_stream *stream) {
    RK_TRY(rk_cuda_check_not_recording());
    if (plan->problem.benchmark && choose_among(plan, stream, true, modest_workspace) == RK_OK)
        return RK_OK;
    if (choose_among(plan, stream, false, modest_workspace) == RK_OK) return RK_OK;
    const rk_status status = choose_among(plan, stream, false, SIZE_MAX);
    if (status != RK_OK) plan->algorithm = -1;
    plan->unsupported = status == RK_ERROR_DEVICE;
    return status;
}

static rk_status describe_images(cudnnTensorDescriptor_t *images, const rk_problem *problem,
                                 const int *size) {
    if (!problem->channels_last)
        return rk_cudnn_describe(images, problem->dtype, problem->ndim, size);
    RK_CUDNN_TRY(cudnnCreateTensorDescriptor(images));
    RK_CUDNN_TRY(cudnnSetTensor4dDescriptor(*images, CUDNN_TENSOR_NHWC,
                                            rk_cudnn_type(problem->dtype), size[0], size[1],
                                            size[2], size[3]));
    return RK_OK;
}

/* Sizes are given in Torch7's order, whatever the layout. */
static rk_status describe(rk_conv_plan *plan) {
    const rk_problem *problem = &plan->problem;
    const cudnnDataType_t type = rk_cudnn_type(problem->dtype);
    const cudnnDataType_t sums = rk_cudnn_type(rk_compute_type(problem->dtype));
    const cudnnTensorFormat_t layout =
        problem->channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    RK_TRY(describe_images(&plan->x, problem, problem->x));
    RK_TRY(describe_images(&plan->y, problem, problem->y));
    RK_CUDNN_TRY(cudnnCreateFilterDescriptor(&plan->weight));
    RK_CUDNN_TRY(
        cudnnSetFilterNdDescriptor(plan->weight, type, layout, problem->ndim, problem->weight));
    RK_CUDNN_TRY(cudnnCreateConvolutionDescriptor(&plan->convolution));
    RK_CUDNN_TRY(cudnnSetConvolutionNdDescriptor(plan->convolution, problem->ndim - 2, problem->pad,
                                                 problem->step, problem->dilation,
                                                 CUDNN_CROSS_CORRELATION, sums));
    RK_CUDNN_TRY(cudnnSetConvolutionGroupCount(plan->convolution, problem->groups));
    return RK_OK;
}

/* Frees a plan and returns the next. */
static rk_conv_plan *discard(rk_conv_plan *plan) {
    rk_conv_plan *next = plan->next;
    rk_cudnn_forget(&plan->x);
    rk_cudnn_forget(&plan->y);
    if (plan->weight) cudnnDestroyFilterDescriptor(plan->weight);
    if (plan->convolution) cudnnDestroyConvolutionDescriptor(plan->convolution);
    free(plan);
    return next;
}

static rk_conv_plan **bucket_of(plans *cache, const rk_problem *problem) {
    uint32_t words[sizeof *problem / sizeof(uint32_t)], hash = 0;
    memcpy(words, problem, sizeof words);
    for (int i = 0; i < RK_LENGTH(words); i++) hash = (hash ^ words[i]) * 2654435761U;
    return &cache->bucket[(hash >> 16) % BUCKETS];
}

static rk_status add_plan(rk_conv_plan **plan, plans *cache, const rk_problem *problem) {
    if (cache->count == MAX_PLANS) {
        for (rk_conv_plan **bucket = cache->bucket; bucket < cache->bucket + BUCKETS; bucket++)
            while (*bucket) *bucket = discard(*bucket);
        cache->count = 0;
    }
    rk_conv_plan *made = NULL, **bucket = bucket_of(cache, problem);
    RK_TRY(RK_NEW(&made, 1));
    *made = (rk_conv_plan){*problem, .algorithm = -1, .next = *bucket};
    const rk_status status = describe(made);
    if (status != RK_OK) {
        discard(made);
        return status;
    }
    *plan = *bucket = made;
    cache->count++;
    return RK_OK;
}

rk_status rk_conv_plan_for(rk_conv_plan **plan, rk_stream *stream, const rk_problem *problem) {
    RK_TRY(rk_cudnn_start(stream));
    if (!stream->gpu->plans) RK_TRY(RK_NEW(&stream->gpu->plans, 1));
    *plan = *bucket_of(stream->gpu->plans, problem);
    while (*plan && memcmp(&(*plan)->problem, problem, sizeof *problem) != 0) *plan = (*plan)->next;
    if (!*plan) RK_TRY(add_plan(plan, stream->gpu->plans, problem));
    return RK_OK;
}
