/* Broadcasting for layers over a list, whose methods are written for inputs of equal counts. */
#ifndef RK_NN_TABLE_BROADCAST_H
#define RK_NN_TABLE_BROADCAST_H

#include "layer/layer.h"

/* The shape of the first of the largest inputs. Every input with fewer elements must expand to it.
 */
rk_status rk_shape_of_largest(const rk_call *call, rk_shape *output);

/* Runs a forward or backward method with the smaller inputs expanded, and sums their gradients. */
rk_status rk_run_broadcast(const rk_call *call, rk_status (*method)(const rk_call *call));

/* Defines broadcast_METHOD. */
#define RK_BROADCASTING(method)                                                                    \
    static rk_status broadcast_##method(const rk_call *call) {                                     \
        return rk_run_broadcast(call, method);                                                     \
    }

#endif
