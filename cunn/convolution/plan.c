/* The cache of plans, and the choice of an algorithm. */
#include "convolution/plan.h"

#include "base/heap.h"

#include <string.h>

/* Inputs of ever new sizes must not fill the memory, so the cache starts again at MOST_PLANS. */
enum { BUCKETS = 1024, MOST_PLANS = 4096, MOST_CANDIDATES = 24 };

/* Only the FFT algorithms ask for more, and gain little by it. */
static const size_t modest_workspace = (size_t)1 << 30;

typedef struct rk_plans {
    rk_plan *bucket[BUCKETS];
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
static rk_status list_candidates(candidate *list, int *count, const rk_plan *plan,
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
static cudnnStatus_t measure_workspace(rk_plan *plan, cudnnHandle_t handle) {
#define MEASURE(Pass, Short, first, second, result)                                                \
    return cudnnGetConvolution##Pass##WorkspaceSize(                                               \
        handle, first, second, plan->convolution, result, plan->algorithm, &plan->workspace_bytes)
    EACH_PASS(MEASURE, plan)
}

/* cuDNN's default for floats is TF32, and one of its modes would go on to convert them to half. */
static rk_status set_precision(const rk_plan *plan, cudnnMathType_t math) {
    if (math == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION) math = CUDNN_TENSOR_OP_MATH;
    if (plan->problem.dtype == RK_FLOAT && !plan->problem.tf32) math = CUDNN_FMA_MATH;
    RK_CUDNN_TRY(cudnnSetConvolutionMathType(plan->convolution, math));
    return RK_OK;
}

static rk_status choose_among(rk_plan *plan, rk_stream *stream, bool timed, size_t most_bytes) {
    candidate list[MOST_CANDIDATES + 1];
    int count = 0;
    bool short_of_memory = false;
    RK_TRY(set_precision(plan, CUDNN_DEFAULT_MATH));
    RK_TRY(list_candidates(list, &count, plan, stream->cudnn, timed));
    /* In all three passes, algorithm 1 is deterministic and takes nearly any problem. */
    if (!timed) list[count++] = (candidate){1, CUDNN_DEFAULT_MATH, true, true};
    for (const candidate *option = list; option < list + count; option++) {
        if (!option->works || (plan->problem.deterministic && !option->deterministic)) continue;
        if (plan->refused >> option->algorithm & 1) continue;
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

rk_status rk_plan_choose(rk_plan *plan, rk_stream *stream) {
    if (plan->problem.benchmark && choose_among(plan, stream, true, modest_workspace) == RK_OK)
        return RK_OK;
    if (choose_among(plan, stream, false, modest_workspace) == RK_OK) return RK_OK;
    const rk_status status = choose_among(plan, stream, false, SIZE_MAX);
    if (status != RK_OK) plan->algorithm = -1;
    return status;
}

static rk_status describe(rk_plan *plan) {
    const rk_problem *problem = &plan->problem;
    const cudnnDataType_t type = problem->dtype == RK_FLOAT ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
    RK_TRY(rk_cudnn_describe(&plan->x, problem->dtype, problem->ndim, problem->x));
    RK_TRY(rk_cudnn_describe(&plan->y, problem->dtype, problem->ndim, problem->y));
    RK_CUDNN_TRY(cudnnCreateFilterDescriptor(&plan->weight));
    RK_CUDNN_TRY(cudnnSetFilterNdDescriptor(plan->weight, type, CUDNN_TENSOR_NCHW, problem->ndim,
                                            problem->weight));
    RK_CUDNN_TRY(cudnnCreateConvolutionDescriptor(&plan->convolution));
    RK_CUDNN_TRY(cudnnSetConvolutionNdDescriptor(plan->convolution, problem->ndim - 2, problem->pad,
                                                 problem->step, problem->dilation,
                                                 CUDNN_CROSS_CORRELATION, type));
    RK_CUDNN_TRY(cudnnSetConvolutionGroupCount(plan->convolution, problem->groups));
    return RK_OK;
}

/* Frees a plan and returns the next. */
static rk_plan *discard(rk_plan *plan) {
    rk_plan *next = plan->next;
    rk_cudnn_forget(&plan->x);
    rk_cudnn_forget(&plan->y);
    if (plan->weight) cudnnDestroyFilterDescriptor(plan->weight);
    if (plan->convolution) cudnnDestroyConvolutionDescriptor(plan->convolution);
    free(plan);
    return next;
}

static rk_plan **bucket_of(plans *cache, const rk_problem *problem) {
    uint32_t words[sizeof *problem / sizeof(uint32_t)], hash = 0;
    memcpy(words, problem, sizeof words);
    for (int i = 0; i < RK_LENGTH(words); i++) hash = (hash ^ words[i]) * 2654435761U;
    return &cache->bucket[(hash >> 16) % BUCKETS];
}

static rk_status add_plan(rk_plan **plan, plans *cache, const rk_problem *problem) {
    if (cache->count == MOST_PLANS) {
        for (rk_plan **bucket = cache->bucket; bucket < cache->bucket + BUCKETS; bucket++)
            while (*bucket) *bucket = discard(*bucket);
        cache->count = 0;
    }
    rk_plan *made = NULL, **bucket = bucket_of(cache, problem);
    RK_TRY(RK_NEW(&made, 1));
    *made = (rk_plan){*problem, .algorithm = -1, .next = *bucket};
    const rk_status status = describe(made);
    if (status != RK_OK) {
        discard(made);
        return status;
    }
    *plan = *bucket = made;
    cache->count++;
    return RK_OK;
}

rk_status rk_plan_for(rk_plan **plan, rk_stream *stream, const rk_problem *problem) {
    RK_TRY(rk_cudnn_start(stream));
    if (!stream->gpu->plans) RK_TRY(RK_NEW(&stream->gpu->plans, 1));
    *plan = *bucket_of(stream->gpu->plans, problem);
    while (*plan && memcmp(&(*plan)->problem, problem, sizeof *problem) != 0) *plan = (*plan)->next;
    if (!*plan) RK_TRY(add_plan(plan, stream->gpu->plans, problem));
    return (*plan)->algorithm < 0 ? rk_plan_choose(*plan, stream) : RK_OK;
}
