/* An execution plan for one pass of a convolution: cuDNN's descriptors and the chosen algorithm. */
#ifndef RK_CUNN_CONVOLUTION_PLAN_H
#define RK_CUNN_CONVOLUTION_PLAN_H

#include "dnn.h"

typedef enum rk_convolution_pass {
    RK_PASS_FORWARD,
    RK_PASS_GRAD_INPUT,
    RK_PASS_GRAD_WEIGHT
} rk_convolution_pass;

enum { RK_CONVOLUTION_DIMS = 2 + RK_WINDOW_DIMS };

/* The key of a plan in the cache. It is only ints, so it has no padding and compares as bytes. */
typedef struct rk_problem {
    int pass, dtype, channels_last, groups;
    int ndim; /* 4 or 5; the arrays are filled from their starts */
    int x[RK_CONVOLUTION_DIMS], weight[RK_CONVOLUTION_DIMS], y[RK_CONVOLUTION_DIMS];
    int step[RK_WINDOW_DIMS], pad[RK_WINDOW_DIMS], dilation[RK_WINDOW_DIMS];
    int benchmark, deterministic, fastest;
} rk_problem;

typedef struct rk_conv_plan {
    rk_problem problem;
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t weight;
    cudnnConvolutionDescriptor_t convolution;
    int algorithm;    /* -1 until one is chosen */
    uint32_t refused; /* the algorithms that cuDNN offered, but then would not run */
    bool unsupported; /* whether cuDNN has no algorithm for it at all */
    size_t workspace_bytes;
    struct rk_conv_plan *next;
} rk_conv_plan;

/* Finds the GPU's plan for a problem, or makes one without an algorithm. It is valid until the next
 * call. */
rk_status rk_conv_plan_for(rk_conv_plan **plan, rk_stream *stream, const rk_problem *problem);

/* Chooses the best algorithm whose workspace can be had now. It may wait for the GPU. */
rk_status rk_conv_plan_choose(rk_conv_plan *plan, rk_stream *stream);

#endif
