/* The dropout family. A layer's variant is the number of last dimensions that share one draw.
 * With "v2" the survivors are scaled up in training; without it, evaluation scales down. */
#include "layer/layer.h"
#include "ops/copy.h"
#include "ops/random.h"

enum { PROBABILITY, TRAIN, ALWAYS, RESCALES, IN_PLACE };
enum { NOISE };

static rk_status infer_shape(const rk_call *call, rk_shape *output) {
    const int shared = call->layer->variant, rest = call->input->ndim - shared;
    const double p = call->setting[PROBABILITY].number;
    if (p < 0 || p > 1)
        return rk_fail(RK_ERROR_ARGUMENT, "p must lie between 0 and 1, but is %g", p);
    if (shared > 0 && rest != 1 && rest != 2)
        return rk_fail(RK_ERROR_SHAPE, "expected an input of %d or %d dimensions, got %s",
                       shared + 1, shared + 2, RK_SIZES(call->input));
    return rk_shape_like_input(call, output);
}

static bool drops(const rk_call *call) {
    return call->setting[PROBABILITY].number > 0 &&
           (call->setting[TRAIN].flag || call->setting[ALWAYS].flag);
}

static rk_shape noise_shape(const rk_call *call) {
    rk_shape shape = call->output_shape;
    for (int d = shape.ndim - call->layer->variant; d < shape.ndim; d++) shape.size[d] = 1;
    return shape;
}

static rk_status apply(const rk_call *call, rk_tensor *result, const rk_tensor *x) {
    if (drops(call)) return rk_mul(result, x, call->buffer[NOISE]);
    if (call->setting[RESCALES].flag) return rk_copy(result, x);
    return rk_scale(result, x, 1 - call->setting[PROBABILITY].number);
}

static rk_status dropout_output(const rk_call *call) {
    if (drops(call)) {
        const double survival = 1 - call->setting[PROBABILITY].number;
        const double value = call->setting[RESCALES].flag && survival > 0 ? 1 / survival : 1;
        const rk_shape shape = noise_shape(call);
        RK_TRY(rk_own(call->buffer[NOISE], &shape));
        RK_TRY(rk_sample(call->buffer[NOISE],
                         &(rk_random_args){RK_BERNOULLI, survival, value, call->generator}));
    }
    return apply(call, call->output, call->input);
}

static rk_status dropout_grad_input(const rk_call *call) {
    const rk_shape shape = noise_shape(call);
    if (drops(call)) RK_TRY(rk_check_saved(call->buffer[NOISE], &shape));
    return apply(call, call->grad_input, call->grad_output);
}

static bool in_place(const rk_call *call) {
    return call->setting[IN_PLACE].flag;
}

/* The mask has the type of the output, and needs more precision than bfloat16. */
#define FAMILY(rescales)                                                                           \
    .settings = {[PROBABILITY] = {"p", RK_SETTING_NUMBER, 0.5},                                    \
                 [TRAIN] = {"train", RK_SETTING_MODE, true},                                       \
                 [ALWAYS] = {"stochastic_inference", RK_SETTING_BOOLEAN},                          \
                 [RESCALES] = {"v2", RK_SETTING_BOOLEAN, rescales},                                \
                 [IN_PLACE] = {"inplace", RK_SETTING_BOOLEAN}},                                    \
    .buffers = {[NOISE] = {"noise"}}, .draws = drops, .infer_shape = infer_shape,                  \
    .in_place = in_place, RK_METHODS(dropout)

static const rk_layer elements = {"Dropout", 0, FAMILY(true),
                                  .traits.channels_last = RK_FORMAT_KEEPS};
static const rk_layer planes = {"SpatialDropout", 2, FAMILY(false),
                                .traits.channels_last = RK_FORMAT_KEEPS};
static const rk_layer volumes = {"VolumetricDropout", 3, FAMILY(false)};

RK_REGISTER_LAYERS(&elements, &planes, &volumes)
