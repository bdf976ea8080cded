/* Optimiser steps. Each is one pass over the parameters `x`, on their device.
 *
 * `x` is Float or Double. The gradient, which is only read, has its type and as many elements. So
 * do the tensors of state, which the caller keeps from one step to the next: pass them empty at
 * first, and the step sizes and fills them. A step that is refused changes nothing. */
#ifndef REKINDLE_OPTIM_H
#define REKINDLE_OPTIM_H

#include <rekindle/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* With g = gradient + weight_decay * x, the velocity starts as g and then follows
 * velocity = momentum * velocity + (1 - dampening) * g. */
typedef struct rk_sgd {
    double learning_rate, weight_decay, momentum, dampening;
    bool nesterov;
} rk_sgd;

/* Without momentum, `velocity` is not used and may be NULL. */
rk_status rk_sgd_step(rk_tensor *x, const rk_tensor *gradient, rk_tensor *velocity,
                      const rk_sgd *settings);

typedef struct rk_adam {
    double learning_rate, weight_decay, beta1, beta2, epsilon;
    bool decoupled; /* AdamW: the decay shrinks x, where Adam adds it to the gradient */
} rk_adam;

/* `step` counts from 1. `epsilon` is added to the root of `mean_square` before the bias of either
 * average is corrected. */
rk_status rk_adam_step(rk_tensor *x, const rk_tensor *gradient, rk_tensor *mean,
                       rk_tensor *mean_square, int64_t step, const rk_adam *settings);

typedef struct rk_rmsprop {
    double learning_rate, weight_decay, epsilon;
    double alpha;        /* the share of `mean_square` that each step keeps */
    double initial_mean; /* where `mean_square` starts */
} rk_rmsprop;

rk_status rk_rmsprop_step(rk_tensor *x, const rk_tensor *gradient, rk_tensor *mean_square,
                          const rk_rmsprop *settings);

#ifdef __cplusplus
}
#endif
#endif
