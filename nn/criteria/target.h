/* A criterion's target comes in any type and on any device. */
#ifndef RK_NN_CRITERIA_TARGET_H
#define RK_NN_CRITERIA_TARGET_H

#include "device/device.h"
#include "layer/layer.h"
#include "ops/copy.h"

static inline rk_status rk_check_has_target(const rk_call *call) {
    if (call->target && call->target->ndim > 0) return RK_OK;
    return rk_fail(RK_ERROR_ARGUMENT, "the target is %s", call->target ? "empty" : "missing");
}

/* Whether the target's values can be checked without waiting for a GPU. */
static inline bool rk_target_is_on_host(const rk_call *call) {
    return rk_device_of(call->target)->is_host;
}

/* Points `*ready` at the values of `tensor`, contiguous and in the type and on the device of
 * `buffer`, which receives a copy if one is needed. */
static inline rk_status rk_stage(const rk_tensor **ready, const rk_tensor *tensor,
                                 rk_tensor *buffer) {
    const bool fits = tensor->dtype == buffer->dtype &&
                      rk_device_of(tensor) == rk_device_of(buffer) && rk_is_contiguous(tensor);
    *ready = fits ? tensor : buffer;
    return fits ? RK_OK : rk_assign(buffer, tensor);
}

#endif
