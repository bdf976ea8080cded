/* The contracts of the optional kernels that take an LSTM through whole sequences, in the manner of
 * kernel/fused.h. A device that has lstm_room has them all.
 *
 * x is time x batch x inputs, y is time x batch x (directions * units), and a state is directions x
 * 2 x batch x units. The weight and bias are nn.SeqLSTM's, with a dimension for the directions. The
 * reserve is a vector in which each kernel leaves what the next needs.
 *
 * lstm_room:        sets `room`, the length of the reserve. Its out {y} only names the device.
 * lstm:             out {y, last, reserve} from in {x, weight, bias, first}. y is 0 in the padding.
 * lstm_grad_input:  out {dx, dstate, reserve} from in {y, weight, bias, first, dy}. `dstate` goes
 *                   from the gradient of the last state to that of the first. It can use a reserve
 *                   only once, and leaves anything in the padding of dx.
 * lstm_grad_weight: out {dweight, dbias, reserve} from in {x, y, first}. The gradients are added,
 *                   times `scale`.
 *
 * The first three may set `refused` instead, and then leave the states as they were. */
#ifndef RK_KERNEL_LSTM_H
#define RK_KERNEL_LSTM_H

#include "kernel/fused.h"

typedef struct rk_lstm_answer {
    int64_t room;
    bool refused;
} rk_lstm_answer;

typedef struct rk_lstm_args {
    int64_t steps, batch, inputs, units, directions;
    const int32_t *lengths; /* on the host, each from 1 to `steps`; NULL if there is no padding */
    double scale;
    rk_lstm_answer *answer;
} rk_lstm_args;

/* lstm_cells: out {gates, spare, cells} from in {bias, pace?}. It does to the gates and cells of
 * one direction what a `cell` kernel at each step would, given gates that hold all their products.
 * gates is time x batch x width, cells is (time + 1) x batch x units and holds the first, and
 * spare is batch x units of working space. */
typedef struct rk_lstm_cells_args {
    bool reversed;
} rk_lstm_cells_args;

#endif
