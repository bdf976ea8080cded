/* nn.Snake: x + sin(alpha x)^2 / alpha, with a learned alpha for each channel. */
#include "layer/layer.h"
#include "ops/reduce.h"

enum { CHANNELS };
enum { ALPHA };
enum { DIVISOR, SINE, TERM };

/* Added to the divisor, so that an alpha of 0 gives x. */
static const double EPSILON = 1e-9;

static rk_status infer_shape(const rk_call *call, rk_shape *output) {
    const rk_tensor *alpha = call->param[ALPHA];
    if (alpha->ndim == 1 && call->input->ndim > 1 && call->input->size[1] == alpha->size[0])
        return rk_shape_like_input(call, output);
    return rk_fail(RK_ERROR_SHAPE, "expected a batch with %s channels, got %s", RK_SIZES(alpha),
                   RK_SIZES(call->input));
}

/* A view of one number for each channel, which broadcasts to the input. */
static rk_tensor per_channel(const rk_call *call, const rk_tensor *vector) {
    rk_tensor view = rk_unsqueezed(vector, 0);
    while (view.ndim < call->input->ndim) view = rk_unsqueezed(&view, view.ndim);
    return view;
}

/* result = sin(factor * alpha * x) */
static rk_status sine(rk_tensor *result, const rk_call *call, double factor) {
    const rk_tensor alpha = per_channel(call, call->param[ALPHA]);
    RK_TRY(rk_map(result, RK_EXPR(addcmul, .u = call->input, .v = &alpha, .a = factor)));
    return rk_map(result, RK_EXPR(sin, .x = result));
}

static rk_status find_divisor(const rk_call *call) {
    const rk_tensor alpha = per_channel(call, call->param[ALPHA]);
    return rk_map(call->buffer[DIVISOR], RK_EXPR(shift, .x = &alpha, .a = EPSILON));
}

static rk_status update_output(const rk_call *call) {
    rk_tensor *y = call->output;
    RK_TRY(find_divisor(call));
    RK_TRY(sine(y, call, 1));
    RK_TRY(rk_map(y, RK_EXPR(square, .x = y)));
    return rk_map(y,
                  RK_EXPR(addcdiv, .x = call->input, .u = y, .v = call->buffer[DIVISOR], .a = 1));
}

/* With d the divisor and t = dy sin(2 alpha x) / d, the gradient of x is dy + t alpha, and that of
 * alpha sums t x - dy (sin(alpha x) / d)^2. */
static rk_status backward(const rk_call *call, double scale) {
    const rk_tensor alpha = per_channel(call, call->param[ALPHA]), *dy = call->grad_output;
    rk_tensor *d = call->buffer[DIVISOR], *s = call->buffer[SINE], *t = call->buffer[TERM];
    RK_TRY(find_divisor(call));
    RK_TRY(sine(t, call, 2));
    RK_TRY(rk_map(t, RK_EXPR(cdiv, .x = t, .u = d)));
    RK_TRY(rk_mul(t, t, dy));
    if (call->grad_input)
        RK_TRY(rk_map(call->grad_input, RK_EXPR(addcmul, .x = dy, .u = t, .v = &alpha, .a = 1)));
    if (!call->grad_param[ALPHA]) return RK_OK;

    RK_TRY(sine(s, call, 1));
    RK_TRY(rk_map(s, RK_EXPR(cdiv, .x = s, .u = d)));
    RK_TRY(rk_map(s, RK_EXPR(square, .x = s)));
    RK_TRY(rk_mul(t, t, call->input));
    rk_tensor gradient = per_channel(call, call->grad_param[ALPHA]);
    return rk_sum_into(&gradient, true, scale, RK_EXPR(addcmul, .x = t, .u = s, .v = dy, .a = -1));
}

static rk_status initialize(const rk_call *call) {
    RK_TRY(rk_tensor_resize(call->param[ALPHA], RK_SHAPE(call->setting[CHANNELS].integer)));
    return rk_fill(call->param[ALPHA], 1);
}

static const rk_layer snake = {
    .name = "Snake",
    .settings = {[CHANNELS] = {"channels", RK_SETTING_POSITIVE, RK_REQUIRED, .initial = true}},
    .params = {[ALPHA] = {"weight", "gradWeight"}},
    .buffers = {[DIVISOR] = {"_divisor"}, [SINE] = {"_sine"}, [TERM] = {"_term"}},
    .backward_reads = RK_READS_INPUT,
    .infer_shape = infer_shape,
    .update_output = update_output,
    .backward = backward,
    .initialize = initialize,
};

RK_REGISTER_LAYERS(&snake)
