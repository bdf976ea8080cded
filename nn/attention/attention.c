/* Multi-head attention of a sequence to itself, or (CrossAttention) to a second input.
 *
 * The weight stacks four square projections, each laid out like Linear's: those for the queries,
 * the keys, the values and the output. With `carries`, the keys and values of earlier calls stay
 * before the new ones, and take no gradient. */
#include "attention/heads.h"
#include "ops/reduce.h"
#include "recurrent/frames.h"

#include <inttypes.h>

enum { WEIGHT, BIAS };
enum { HEADS, CAUSAL, CARRIES, SIZE, HAS_BIAS };
enum { MIXED = RK_ROLES, KEY_MASK, MASK }; /* after a buffer for each role */
enum { OUTPUT = RK_ROLES, PROJECTIONS };

static int source_of(const rk_call *call, int role) {
    return role == RK_QUERY ? 0 : call->input_count - 1;
}

static rk_status infer_shape(const rk_call *call, rk_shape *output) {
    const rk_tensor *weight = call->param[WEIGHT], *bias = call->param[BIAS];
    const int64_t size = weight->size[weight->ndim - 1], heads = call->setting[HEADS].integer;
    if (!rk_shape_equal(&weight->shape, RK_SHAPE(PROJECTIONS * size, size)) ||
        (bias && !rk_shape_equal(&bias->shape, RK_SHAPE(PROJECTIONS * size))))
        return rk_fail(RK_ERROR_SHAPE, "weight must be 4n x n, and bias 4n, but they are %s and %s",
                       RK_SIZES(weight), bias ? RK_SIZES(bias) : "absent");
    if (size % heads != 0)
        return rk_fail(RK_ERROR_ARGUMENT, "%" PRId64 " heads do not divide %" PRId64 " features",
                       heads, size);
    RK_TRY(rk_check_frames(call->input, size, "an input"));
    if (!call->layer->takes_list) return rk_shape_like_input(call, output);
    if (call->input_count != 2)
        return rk_fail(RK_ERROR_ARGUMENT, "expected 2 inputs, got %d", call->input_count);
    RK_TRY(rk_check_frames(call->inputs[1], size, "a memory"));
    if (rk_batch_of(call->inputs[1]) != rk_batch_of(call->input))
        return rk_fail(RK_ERROR_SHAPE, "an input of %s and a memory of %s differ in batch size",
                       RK_SIZES(call->input), RK_SIZES(call->inputs[1]));
    return rk_shape_like_input(call, output);
}

/* ---- Projections ---- */

static rk_tensor block_of(const rk_tensor *param, int projection) {
    const int64_t size = param->size[0] / PROJECTIONS;
    return rk_narrowed(param, 0, projection * size, size);
}

/* Rows of `y` from the frames of `x`. */
static rk_status project(const rk_call *call, int projection, rk_tensor y, const rk_tensor *x) {
    RK_SCRATCH rk_tensor rows = rk_empty_like(x);
    RK_TRY(rk_conform_rows(&rows, x));
    if (call->param[BIAS]) {
        const rk_tensor bias = block_of(call->param[BIAS], projection);
        const rk_tensor repeated = rk_expanded(&bias, &y.shape);
        RK_TRY(rk_copy(&y, &repeated));
    }
    const rk_tensor weight = block_of(call->param[WEIGHT], projection);
    const rk_tensor turned = rk_transposed(&weight, 0, 1);
    return rk_matmul(&y, call->param[BIAS] != NULL, 1, &rows, &turned);
}

/* dx = beta * dx + what the rows `dy` pass back. */
static rk_status project_back(const rk_call *call, int projection, const rk_tensor *dx, double beta,
                              const rk_tensor *dy) {
    const rk_tensor weight = block_of(call->param[WEIGHT], projection);
    rk_tensor rows = rk_rows(*dx);
    return rk_matmul(&rows, beta, 1, dy, &weight);
}

static rk_status accumulate(const rk_call *call, int projection, double scale, const rk_tensor *x,
                            const rk_tensor *dy) {
    if (!call->grad_param[WEIGHT]) return RK_OK;
    RK_SCRATCH rk_tensor rows = rk_empty_like(x);
    RK_TRY(rk_conform_rows(&rows, x));
    RK_TRY(rk_add_outer(block_of(call->grad_param[WEIGHT], projection), scale, *dy, rows));
    if (!call->grad_param[BIAS]) return RK_OK;
    rk_tensor bias = block_of(call->grad_param[BIAS], projection);
    return rk_sum_into(&bias, true, scale, RK_EXPR(copy, .x = dy));
}

/* ---- The cache ---- */

static rk_shape frames_shape(const rk_tensor *x, int64_t length) {
    return *RK_SHAPE(length, rk_batch_of(x), x->size[x->ndim - 1]);
}

static rk_tensor last_steps(const rk_tensor *x, int64_t count) {
    return rk_narrowed(x, 0, x->size[0] - count, count);
}

/* Fails unless the keys, the values and any mask for them are those of at least `least` steps of
 * sequences like `x`. */
static rk_status check_cache(const rk_call *call, const rk_tensor *x, int64_t least) {
    const rk_tensor *keys = call->buffer[RK_KEY], *mask = call->buffer[KEY_MASK];
    const rk_shape shape = frames_shape(x, rk_max(keys->size[0], least));
    if (rk_holds(keys, &shape) && rk_holds(call->buffer[RK_VALUE], &shape) &&
        (mask->ndim == 0 || rk_holds(mask, RK_SHAPE(shape.size[0], shape.size[1]))))
        return RK_OK;
    return rk_fail(RK_ERROR_STATE,
                   "the stored keys, of %s, do not go with sequences of %s: call forget() between "
                   "batches, and forward before backward",
                   RK_SIZES(keys), RK_SIZES(x));
}

/* Keeps the first `past` steps. Room doubles, so that growing step by step copies little. */
static rk_status lengthen(rk_tensor *buffer, int64_t past, const rk_shape *shape) {
    if (past > 0 && buffer->ndim > 0 &&
        buffer->offset + rk_shape_count(shape) > buffer->storage->size)
        RK_TRY(rk_tensor_resize(buffer, RK_SHAPE(2 * rk_shape_count(shape))));
    return past > 0 ? rk_tensor_resize(buffer, shape) : rk_own(buffer, shape);
}

static rk_status extend_mask(const rk_call *call, const rk_tensor *x, int64_t past) {
    rk_tensor *all = call->buffer[KEY_MASK];
    const rk_tensor *given = call->buffer[MASK];
    const bool had = past > 0 && all->ndim > 0;
    if (!had && !given) return rk_tensor_resize(all, RK_SHAPE(0));
    RK_TRY(lengthen(all, had ? past : 0, RK_SHAPE(past + x->size[0], rk_batch_of(x))));
    rk_tensor added = last_steps(all, x->size[0]);
    RK_TRY(rk_fill(had ? &added : all, 1));
    return given ? rk_copy(&added, given) : RK_OK;
}

/* ---- The passes ---- */

static rk_attention attention_of(const rk_call *call) {
    rk_tensor *const *buffer = call->buffer;
    return (rk_attention){
        .operand = {buffer[RK_QUERY], buffer[RK_KEY], buffer[RK_VALUE]},
        .mask = buffer[KEY_MASK]->ndim > 0 ? buffer[KEY_MASK] : NULL,
        .heads = call->setting[HEADS].integer,
        .causal = call->setting[CAUSAL].flag && !call->layer->takes_list,
    };
}

static rk_status attend_after(const rk_call *call, int64_t past) {
    for (int role = 0; role < RK_ROLES; role++) {
        const rk_tensor *x = call->inputs[source_of(call, role)];
        const int64_t kept = role == RK_QUERY ? 0 : past;
        const rk_shape shape = frames_shape(x, kept + x->size[0]);
        RK_TRY(lengthen(call->buffer[role], kept, &shape));
        RK_TRY(project(call, role, rk_rows(last_steps(call->buffer[role], x->size[0])), x));
    }
    RK_TRY(extend_mask(call, call->inputs[source_of(call, RK_KEY)], past));
    const rk_attention attention = attention_of(call);
    RK_TRY(rk_own(call->buffer[MIXED], &call->buffer[RK_QUERY]->shape));
    RK_TRY(rk_attend(call->buffer[MIXED], &attention));
    return project(call, OUTPUT, rk_rows(*call->output), call->buffer[MIXED]);
}

static rk_status update_output(const rk_call *call) {
    const rk_tensor *memory = call->inputs[source_of(call, RK_KEY)], *keys = call->buffer[RK_KEY];
    const bool carries = call->setting[CARRIES].flag && !call->layer->takes_list && keys->ndim > 0;
    const int64_t past = carries ? keys->size[0] : 0;
    RK_TRY(rk_check_mask(call->buffer[MASK], memory));
    if (carries) RK_TRY(check_cache(call, memory, 1));
    const rk_status status = attend_after(call, past);
    /* A call that failed may be repeated, so it must leave the cache as it was. */
    const int cache[] = {RK_KEY, RK_VALUE, KEY_MASK};
    for (int i = 0; status != RK_OK && i < RK_LENGTH(cache); i++) {
        rk_tensor *buffer = call->buffer[cache[i]];
        if (past == 0)
            rk_tensor_clear(buffer);
        else if (buffer->ndim > 0)
            buffer->size[0] = past;
    }
    return status;
}

typedef struct gradients {
    rk_tensor of[RK_ROLES], mixed;
} gradients;

static void drop(gradients *d) {
    for (int role = 0; role < RK_ROLES; role++) rk_tensor_clear(&d->of[role]);
    rk_tensor_clear(&d->mixed);
}

static rk_status check_saved(const rk_call *call) {
    const rk_tensor *memory = call->inputs[source_of(call, RK_KEY)];
    const rk_shape shape = frames_shape(call->input, call->input->size[0]);
    if (rk_holds(call->buffer[RK_QUERY], &shape) && rk_holds(call->buffer[MIXED], &shape))
        return check_cache(call, memory, memory->size[0]);
    return rk_fail(RK_ERROR_STATE, "backward needs a forward pass on the same input first");
}

static rk_status backward(const rk_call *call, double scale) {
    RK_TRY(check_saved(call));
    RK_TRY(rk_check_grad_shapes(call));
    const rk_tensor empty = rk_empty_like(call->input);
    __attribute__((cleanup(drop))) gradients d = {{empty, empty, empty}, empty};
    for (int role = 0; role < RK_ROLES; role++)
        RK_TRY(rk_tensor_resize(&d.of[role], &call->buffer[role]->shape));
    RK_TRY(rk_tensor_resize(&d.mixed, &call->buffer[MIXED]->shape));
    RK_SCRATCH rk_tensor dy = empty;
    RK_TRY(rk_conform_rows(&dy, call->grad_output));

    const rk_attention attention = attention_of(call);
    RK_TRY(project_back(call, OUTPUT, &d.mixed, 0, &dy));
    RK_TRY(rk_attend_grad(d.of, &attention, &d.mixed));
    RK_TRY(accumulate(call, OUTPUT, scale, call->buffer[MIXED], &dy));
    for (int role = 0; role < RK_ROLES; role++) {
        const int source = source_of(call, role);
        const rk_tensor rows = rk_rows(last_steps(&d.of[role], call->inputs[source]->size[0]));
        const bool adds = role > 0 && source == source_of(call, role - 1);
        if (call->grad_input)
            RK_TRY(project_back(call, role, call->grad_inputs[source], adds, &rows));
        RK_TRY(accumulate(call, role, scale, call->inputs[source], &rows));
    }
    return RK_OK;
}

static rk_status initialize(const rk_call *call) {
    const int64_t size = call->setting[SIZE].integer;
    RK_TRY(rk_initialize_uniform(call, WEIGHT, RK_SHAPE(PROJECTIONS * size, size), size));
    if (!call->setting[HAS_BIAS].flag) return RK_OK;
    RK_TRY(rk_tensor_resize(call->param[BIAS], RK_SHAPE(PROJECTIONS * size)));
    return rk_fill(call->param[BIAS], 0);
}

#define ATTENTION                                                                                  \
    .settings =                                                                                    \
        {                                                                                          \
            [HEADS] = {"heads", RK_SETTING_POSITIVE, RK_REQUIRED},                                 \
            [CAUSAL] = {"causal", RK_SETTING_BOOLEAN},                                             \
            [CARRIES] = {"carries", RK_SETTING_BOOLEAN},                                           \
            [SIZE] = {"size", RK_SETTING_POSITIVE, RK_REQUIRED, .initial = true},                  \
            [HAS_BIAS] = {"bias", RK_SETTING_BOOLEAN, true, .initial = true},                      \
    },                                                                                             \
    .params = {{"weight", "gradWeight"}, {"bias", "gradBias", .optional = true}},                  \
    .buffers =                                                                                     \
        {                                                                                          \
            [RK_QUERY] = {"queries", RK_BUFFER_SAVED}, [RK_KEY] = {"keys", RK_BUFFER_WORK},        \
            [RK_VALUE] = {"values", RK_BUFFER_WORK},   [MIXED] = {"mixed", RK_BUFFER_SAVED},       \
            [KEY_MASK] = {"keyMask", RK_BUFFER_WORK},  [MASK] = {"mask", RK_BUFFER_OPTIONAL},      \
    },                                                                                             \
    .backward_reads = RK_READS_INPUT, .infer_shape = infer_shape, .update_output = update_output,  \
    .backward = backward, .initialize = initialize

static const rk_layer self_attention = {"MultiHeadAttention", ATTENTION};
static const rk_layer cross_attention = {"CrossAttention", .takes_list = true, ATTENTION};

RK_REGISTER_LAYERS(&self_attention, &cross_attention)
