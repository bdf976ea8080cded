/* The contracts of the kernels for attention and recurrence, on the terms of kernels.h. */
#ifndef RK_KERNEL_SEQUENCE_H
#define RK_KERNEL_SEQUENCE_H

#include "kernel/kernels.h"

/* x is samples x groups x channels x inner, and each group of each sample has its own statistics.
 * The weight and the bias have an element for each channel of each group.
 * normalize:      out {y, moments} from in {x, weight?, bias?}. `moments`, samples x groups x 2,
 *                 records the mean (0 unless `centred`) and the inverse deviation from it, which
 *                 is 0 where variance + epsilon is.
 * normalize_grad: out {dx?, dweight?, dbias?} from in {x, dy, moments, weight?}. The parameters'
 *                 gradients are added, times `scale`. */
typedef struct rk_normalize_args {
    bool centred;
    double epsilon, scale;
} rk_normalize_args;

/* masked_softmax: out {y} from in {x, mask?}, along the keys of heads x queries x keys.
 * Query i, from 0, sees the first `seen` + i keys, but for those that are 0 in the mask. That is
 * keys x batch, and head h belongs to its column (first_head + h) / heads_each. A key that is not
 * seen gets 0, even if no key is. */
typedef struct rk_masked_softmax_args {
    int64_t seen, first_head, heads_each;
} rk_masked_softmax_args;

typedef enum rk_cell_stage { RK_CELL_LSTM, RK_CELL_GRU_GATES, RK_CELL_GRU_STATE } rk_cell_stage;

/* What lies between the matrix products of one time step; kernel/cells.h has the formulas.
 * `gates` and `dgates` are batch x (gates x units), `pace` has one element for each sequence, and
 * the others are batch x units. c is an LSTM's cell, or the state of a GRU times its reset gate.
 * A sequence takes the step where its pace is positive; at 0 it keeps its state, and below that
 * the state becomes 0.
 * cell:      out {gates, h, c} from in {bias, h_before, c_before, pace?}. The stage's gates hold
 *            their products, and are activated in place.
 * cell_grad: out {dgates, dh, dc} from in {gates, dy, h_before, c_before, c, pace?}. dh and dc come
 *            with the gradients from later steps, and are left with those for the state before,
 *            apart from what reaches it through the products. */
typedef struct rk_cell_args {
    rk_cell_stage stage;
} rk_cell_args;

#endif
