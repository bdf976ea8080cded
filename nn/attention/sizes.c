#include "attention/sizes.h"

#include <inttypes.h>

static rk_status check_divides(int64_t heads, int64_t features) {
    if (features % heads == 0) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "%" PRId64 " heads do not divide %" PRId64 " features", heads,
                   features);
}

rk_status rk_attention_check_heads(const rk_call *call) {
    const int64_t heads = heads_of(call, RK_QUERY), shared = heads_of(call, RK_KEY);
    if (heads % shared != 0)
        return rk_fail(RK_ERROR_ARGUMENT, "kvHeads, %" PRId64 ", must divide heads, %" PRId64,
                       shared, heads);
    if (!projects(call) || heads * call->setting[HEAD_SIZE].integer <= INT32_MAX) return RK_OK;
    return rk_fail(RK_ERROR_ARGUMENT, "heads * headSize must be at most %d", INT32_MAX);
}

static rk_status check_settings(const rk_call *call) {
    const rk_setting_value *setting = call->setting;
    const int declared = declared_inputs(call);
    if (call->input_count != declared && call->input_count != declared + 1)
        return rk_fail(RK_ERROR_ARGUMENT, "expected %d inputs, got %d", declared,
                       call->input_count);
    for (int i = 0; i < EXTRAS; i++) {
        const int64_t place = setting[i].integer;
        if (place > 0 && (place <= call->layer->variant || place > declared))
            return rk_fail(RK_ERROR_ARGUMENT, "%s must lie between %d and %d, but is %" PRId64,
                           call->layer->settings[i].field, call->layer->variant + 1, declared,
                           place);
    }
    RK_TRY(rk_attention_check_heads(call));
    if (setting[DROPOUT].number < 0 || setting[DROPOUT].number >= 1)
        return rk_fail(RK_ERROR_ARGUMENT, "dropout must be from 0 to below 1, but is %g",
                       setting[DROPOUT].number);
    if (setting[WINDOW].integer > 0 && (!setting[CAUSAL].flag || call->layer->variant == CROSS))
        return rk_fail(RK_ERROR_ARGUMENT, "only causal attention can have a window");
    return RK_OK;
}

static rk_status check_projections(const rk_call *call) {
    const rk_tensor *weight = call->param[WEIGHT], *bias = call->param[BIAS];
    const int64_t size = features_of(weight);
    if (call->setting[HEAD_SIZE].integer == 0)
        RK_TRY(check_divides(heads_of(call, RK_QUERY), size));
    const rk_shape weights = param_shape(call, WEIGHT, size),
                   biases = param_shape(call, BIAS, size);
    if (!rk_shape_equal(&weight->shape, &weights) ||
        (bias && !rk_shape_equal(&bias->shape, &biases)))
        return rk_fail(RK_ERROR_SHAPE, "weight must be %s, and bias %s, but they are %s and %s",
                       RK_SIZES(&weights), RK_SIZES(&biases), RK_SIZES(weight),
                       bias ? RK_SIZES(bias) : "absent");
    RK_TRY(rk_check_frames(call->input, size, "an input"));
    RK_TRY(rk_check_frames(source(call, RK_KEY), size, "a memory"));
    if (rk_batch_of(source(call, RK_KEY)) == rk_batch_of(call->input)) return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "an input of %s and a memory of %s differ in batch size",
                   RK_SIZES(call->input), RK_SIZES(source(call, RK_KEY)));
}

static rk_status check_unprojected(const rk_call *call) {
    static const char *const names[] = {"queries", "keys", "values"};
    const rk_tensor *q = call->input, *k = source(call, RK_KEY), *v = source(call, RK_VALUE);
    for (int role = 0; role < RK_ROLES; role++) {
        RK_TRY(rk_check_frames(source(call, role), width_of(call, role), names[role]));
        RK_TRY(check_divides(heads_of(call, role), width_of(call, role)));
    }
    if (rk_batch_of(k) == rk_batch_of(q) && rk_batch_of(v) == rk_batch_of(q) &&
        k->size[0] == v->size[0] && head_size(call, RK_KEY) == head_size(call, RK_QUERY))
        return RK_OK;
    return rk_fail(RK_ERROR_SHAPE,
                   "with time first, queries of %s in %" PRId64 " heads do not go with keys of %s "
                   "and values of %s in %" PRId64,
                   RK_SIZES(q), heads_of(call, RK_QUERY), RK_SIZES(k), RK_SIZES(v),
                   heads_of(call, RK_KEY));
}

/* A vector serves for one sequence. */
static rk_status check_key_mask(const rk_tensor *mask, const rk_tensor *x) {
    if (!mask || rk_shape_equal(&mask->shape, RK_SHAPE(x->size[0], rk_batch_of(x))) ||
        (rk_batch_of(x) == 1 && rk_shape_equal(&mask->shape, RK_SHAPE(x->size[0]))))
        return RK_OK;
    return rk_fail(RK_ERROR_SHAPE,
                   "a keyMask needs the sizes of the keys without their features, but with time "
                   "first they are %s and %s",
                   RK_SIZES(mask), RK_SIZES(x));
}

rk_status rk_attention_shape(const rk_call *call, rk_shape *output) {
    RK_TRY(check_settings(call));
    RK_TRY(projects(call) ? check_projections(call) : check_unprojected(call));
    RK_TRY(check_key_mask(extra(call, KEY_MASK_INPUT), source(call, RK_KEY)));
    RK_TRY(check_key_mask(padding_mask(call), source(call, RK_KEY)));
    const rk_tensor *frequencies = call->buffer[FREQUENCIES];
    if (frequencies &&
        (frequencies->ndim != 1 || 2 * rk_count(frequencies) > head_size(call, RK_KEY)))
        return rk_fail(RK_ERROR_SHAPE,
                       "rotary frequencies of %s are not a vector of at most one for every two of "
                       "a head's %" PRId64 " features",
                       RK_SIZES(frequencies), head_size(call, RK_KEY));
    *output = call->input->shape;
    if (!projects(call)) output->size[output->ndim - 1] = mixed_shape(call).size[2];
    return RK_OK;
}
