#include "convolution/window.h"

#include <inttypes.h>

static bool features_last(const rk_call *call) {
    return call->layer->variant & RK_FEATURES_LAST;
}

int rk_channel_dim(const rk_call *call) {
    return call->input->ndim - 1 - (features_last(call) ? 0 : rk_axis_count(call));
}

int rk_axis_dim(const rk_call *call, int axis) {
    return call->input->ndim - 1 - axis - features_last(call);
}

rk_status rk_check_window_input(const rk_call *call) {
    static const char *const layouts[] = {"time x features", "features x time",
                                          "channels x height x width",
                                          "channels x time x height x width"};
    const int axes = rk_axis_count(call), ndim = call->input->ndim;
    if (ndim == axes + 1 || ndim == axes + 2) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "expected a %dD or %dD input, [batch x] %s, got %s", axes + 1,
                   axes + 2, layouts[features_last(call) ? 0 : axes], RK_SIZES(call->input));
}

rk_status rk_count_windows(const rk_call *call, bool round_up, rk_shape *output) {
    RK_TRY(rk_check_window_input(call));
    *output = call->input->shape;
    for (int axis = 0; axis < rk_axis_count(call); axis++) {
        const int dim = rk_axis_dim(call, axis);
        const int64_t size = output->size[dim], reach = rk_axis_reach(call, axis);
        const int64_t pad = rk_axis_setting(call, axis, RK_AXIS_PAD);
        const int64_t step = rk_axis_setting(call, axis, RK_AXIS_STEP);
        const int64_t room = size + 2 * pad - reach + (round_up ? step - 1 : 0);
        if (room < 0)
            return rk_fail(RK_ERROR_SHAPE,
                           "the input of %s is too small: the kernel spans %" PRId64
                           " in dimension %d, which has a padding of %" PRId64,
                           RK_SIZES(call->input), reach, dim + 1, pad);
        output->size[dim] = room / step + 1;
        if (round_up && (output->size[dim] - 1) * step >= size + pad) output->size[dim]--;
    }
    return RK_OK;
}

rk_window rk_window_of(const rk_call *call) {
    rk_window window = {.size = {1, 1, 1}, .step = {1, 1, 1}, .dilation = {1, 1, 1}};
    for (int axis = 0; axis < rk_axis_count(call); axis++) {
        const int d = RK_WINDOW_DIMS - 1 - axis;
        window.size[d] = rk_axis_setting(call, axis, RK_AXIS_SIZE);
        window.step[d] = rk_axis_setting(call, axis, RK_AXIS_STEP);
        window.pad[d] = rk_axis_setting(call, axis, RK_AXIS_PAD);
        window.dilation[d] = rk_axis_setting(call, axis, RK_AXIS_DILATION);
    }
    return window;
}

rk_tensor rk_as_volume(const rk_call *call, const rk_tensor *tensor) {
    rk_tensor volume = tensor->ndim == rk_axis_count(call) + 1 ? rk_unsqueezed(tensor, 0) : *tensor;
    if (features_last(call)) volume = rk_transposed(&volume, 1, 2);
    while (volume.ndim < 2 + RK_WINDOW_DIMS) volume = rk_unsqueezed(&volume, 2);
    return volume;
}
