/* The layers with which a compiled model handles a padded batch. The first input is the data. The
 * second is the mask of its layout: time x batch, 1 at a frame and 0 in the padding. A third lists
 * the frames' places among those time * batch rows. Both may be of any type, and on the host. */
#include "layer/layer.h"
#include "ops/index.h"
#include "ops/reduce.h"

#include <inttypes.h>

enum { DATA, MASK, ROWS };
enum { LEAST_DIMS };        /* the setting of ClearPadding */
enum { AVERAGE, KEEP_DIM }; /* those of SumFrames */

static rk_status check_inputs(const rk_call *call, int count) {
    if (call->input_count == count && call->inputs[MASK]->ndim == 2) return RK_OK;
    return rk_fail(RK_ERROR_ARGUMENT, "expected %d inputs, the second of time x batch", count);
}

static rk_status check_batch(const rk_call *call, int count) {
    RK_TRY(check_inputs(call, count));
    const rk_tensor *x = call->input, *mask = call->inputs[MASK];
    if (x->ndim >= 2 && x->size[0] == mask->size[0] && x->size[1] == mask->size[1]) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "expected %s frames, as in the layout, got %s", RK_SIZES(mask),
                   RK_SIZES(x));
}

/* `leading`, followed by the sizes of `x` from `first` on. */
static rk_shape with_leading(const rk_shape *leading, const rk_tensor *x, int first) {
    rk_shape shape = *leading;
    for (int d = first; d < x->ndim; d++) shape.size[shape.ndim++] = x->size[d];
    return shape;
}

static rk_status zero_layout_gradients(const rk_call *call) {
    for (int i = MASK; i < call->input_count; i++) RK_TRY(rk_fill(call->grad_inputs[i], 0));
    return RK_OK;
}

/* ---- ClearPadding: the data with zeros in its padding ---- */

static rk_status cleared_shape(const rk_call *call, rk_shape *output) {
    RK_TRY(check_batch(call, 2));
    if (call->input->ndim >= call->setting[LEAST_DIMS].integer)
        return rk_shape_like_input(call, output);
    return rk_fail(RK_ERROR_SHAPE, "expected time x batch x features, got %s",
                   RK_SIZES(call->input));
}

/* A view of a tensor of time x batch, or of 1 x batch, that is repeated to `shape`. */
static rk_tensor repeated(rk_tensor x, const rk_shape *shape) {
    while (x.ndim < shape->ndim) x = rk_unsqueezed(&x, x.ndim);
    return rk_expanded(&x, shape);
}

static rk_status clear(rk_tensor *result, const rk_tensor *x, const rk_tensor *mask) {
    RK_SCRATCH rk_tensor local = rk_empty(rk_device_of(x), mask->dtype);
    RK_TRY(rk_convert(&local, mask));
    const rk_tensor keeps = repeated(local, &x->shape);
    return rk_map(result, RK_EXPR(where, .x = &keeps, .u = x));
}

static rk_status cleared_output(const rk_call *call) {
    return clear(call->output, call->input, call->inputs[MASK]);
}

static rk_status cleared_grad_input(const rk_call *call) {
    RK_TRY(zero_layout_gradients(call));
    return clear(call->grad_input, call->grad_output, call->inputs[MASK]);
}

/* ---- GatherFrames gives a row for each frame, and ScatterFrames puts such rows back ---- */

static rk_status gather(rk_tensor *frames, const rk_tensor *batch, const rk_tensor *rows) {
    const rk_shape shape = with_leading(RK_SHAPE(batch->size[0] * batch->size[1]), batch, 2);
    RK_SCRATCH rk_tensor all = rk_empty_like(batch);
    RK_TRY(rk_conform(&all, batch, &shape));
    return rk_gather_slices(frames, &all, 0, rows);
}

static rk_status scatter(rk_tensor *batch, const rk_tensor *frames, const rk_tensor *rows) {
    const rk_shape shape = with_leading(RK_SHAPE(batch->size[0] * batch->size[1]), batch, 2);
    rk_tensor all = rk_reshaped(batch, &shape);
    RK_TRY(rk_fill(&all, 0));
    return rk_scatter_slices(&all, 0, rows, frames, false);
}

static rk_status gathered_shape(const rk_call *call, rk_shape *output) {
    RK_TRY(check_batch(call, 3));
    *output = with_leading(RK_SHAPE(rk_count(call->inputs[ROWS])), call->input, 2);
    return RK_OK;
}

static rk_status gathered_output(const rk_call *call) {
    return gather(call->output, call->input, call->inputs[ROWS]);
}

static rk_status gathered_grad_input(const rk_call *call) {
    RK_TRY(zero_layout_gradients(call));
    return scatter(call->grad_input, call->grad_output, call->inputs[ROWS]);
}

static rk_status scattered_shape(const rk_call *call, rk_shape *output) {
    RK_TRY(check_inputs(call, 3));
    RK_TRY(rk_shape_check_rank(call->input->ndim + 1));
    const int64_t frames = rk_count(call->inputs[ROWS]);
    if (call->input->size[0] != frames)
        return rk_fail(RK_ERROR_SHAPE,
                       "expected a result with a row for each of %" PRId64 " frames, got %s",
                       frames, RK_SIZES(call->input));
    *output = with_leading(&call->inputs[MASK]->shape, call->input, 1);
    return RK_OK;
}

static rk_status scattered_output(const rk_call *call) {
    return scatter(call->output, call->input, call->inputs[ROWS]);
}

static rk_status scattered_grad_input(const rk_call *call) {
    RK_TRY(zero_layout_gradients(call));
    return gather(call->grad_input, call->grad_output, call->inputs[ROWS]);
}

/* ---- SumFrames: the sum or the mean of each sequence, whose padding ClearPadding has zeroed ----
 */

static rk_status summed_shape(const rk_call *call, rk_shape *output) {
    RK_TRY(check_batch(call, 2));
    *output = call->input->shape;
    output->size[0] = 1;
    if (!call->setting[KEEP_DIM].flag) *output = rk_shape_without(output, 0);
    return RK_OK;
}

static rk_status divide_by_lengths(const rk_call *call, rk_tensor *x) {
    if (!call->setting[AVERAGE].flag) return RK_OK;
    RK_SCRATCH rk_tensor mask = rk_empty_like(x), lengths = mask;
    RK_TRY(rk_convert(&mask, call->inputs[MASK]));
    RK_TRY(rk_reduce_dim(&lengths, RK_FOLD_SUM, RK_EXPR(copy, .x = &mask), 0));
    const rk_tensor divisor = repeated(lengths, &x->shape);
    return rk_map(x, RK_EXPR(cdiv, .x = x, .u = &divisor));
}

static rk_status summed_output(const rk_call *call) {
    const rk_shape shape = with_leading(RK_SHAPE(1), call->input, 1);
    rk_tensor sum = rk_reshaped(call->output, &shape);
    RK_TRY(rk_sum_into(&sum, false, 1, RK_EXPR(copy, .x = call->input)));
    return divide_by_lengths(call, &sum);
}

static rk_status summed_grad_input(const rk_call *call) {
    const rk_tensor each = rk_expanded(call->grad_output, &call->grad_input->shape);
    RK_TRY(zero_layout_gradients(call));
    RK_TRY(rk_copy(call->grad_input, &each));
    return divide_by_lengths(call, call->grad_input);
}

#define PADDED(prefix)                                                                             \
    .input_types = RK_INPUT_INDICES, .takes_list = true, .is_private = true,                       \
    .backward_reads = RK_READS_INPUT, .infer_shape = prefix##_shape, RK_METHODS(prefix)

static const rk_layer cleared = {"ClearPadding", .settings = {{"leastDims", RK_SETTING_NATURAL}},
                                 PADDED(cleared)};
static const rk_layer gathered = {"GatherFrames", PADDED(gathered)};
static const rk_layer scattered = {"ScatterFrames", PADDED(scattered)};
static const rk_layer summed = {
    "SumFrames", .settings = {{"average", RK_SETTING_BOOLEAN}, {"keepDims", RK_SETTING_BOOLEAN}},
    PADDED(summed)};

RK_REGISTER_LAYERS(&cleared, &gathered, &scattered, &summed)
