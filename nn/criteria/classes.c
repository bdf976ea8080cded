/* The negative log-likelihood of a class for each sample, or for each pixel, from log-probabilities
 * or straight from logits.
 *
 * Backward needs sums that forward computes. Scripts also call it for an earlier input than the
 * last, or with no forward at all, so it trusts those sums only if it has seen them made from the
 * same operands, and otherwise makes them again. */
#include "ops/launch.h"
#include "ops/reduce.h"
#include "target.h"

#include <inttypes.h>
#include <string.h>

enum { LOGITS = 1, SPATIAL = 2 }; /* the bits of a variant */
enum { AVERAGE, IGNORED, SMOOTHING };
enum { WEIGHTS, TARGET, TOTAL, SCORES, LOG_SUM };

/* ---- Shapes: each rule reads the input as samples x classes x pixels ---- */

static rk_status layout_of_images(rk_shape *layout, const rk_call *call) {
    const rk_tensor *input = call->input;
    if (input->ndim != 4)
        return rk_fail(RK_ERROR_SHAPE,
                       "expected an input of batch x classes x height x width, got %s",
                       RK_SIZES(input));
    const int64_t *size = input->size;
    const rk_shape *expected = RK_SHAPE(size[0], size[2], size[3]);
    const rk_shape needed = rk_shape_squeezed(expected),
                   given = rk_shape_squeezed(&call->target->shape);
    if (!rk_shape_equal(&needed, &given))
        return rk_fail(RK_ERROR_SHAPE, "expected a target of %s for an input of %s, got %s",
                       RK_SIZES(expected), RK_SIZES(input), RK_SIZES(call->target));
    *layout = *RK_SHAPE(size[0], size[1], size[2] * size[3]);
    return RK_OK;
}

/* Dimensions of size 1 are ignored, but for a batch of samples that have just one class. An input
 * may have more leading dimensions, as batch x time x classes does, if the target has the same. */
static rk_status layout_of_rows(rk_shape *layout, const rk_call *call) {
    const rk_tensor *input = call->input;
    const int64_t count = rk_count(input), targets = rk_count(call->target);
    const rk_shape rows = rk_shape_squeezed(&input->shape);
    rk_shape leading = rows;
    leading.ndim--;
    const rk_shape given = rk_shape_squeezed(&call->target->shape);
    if (rows.ndim > 2 && !rk_shape_equal(&leading, &given))
        return rk_fail(RK_ERROR_SHAPE,
                       "expected an input of classes or batch x classes, or of the target's sizes "
                       "and then classes, got %s for a target of %s",
                       RK_SIZES(input), RK_SIZES(call->target));
    const bool one_class = input->ndim == 2 && input->size[1] == 1 && targets > 1;
    const int64_t classes = one_class || rows.ndim == 0 ? 1 : rows.size[rows.ndim - 1];
    const int64_t samples = count / classes;
    if (targets != samples)
        return rk_fail(RK_ERROR_SHAPE,
                       "expected a class for each of %" PRId64
                       " samples in an input of %s, got a target of %s",
                       samples, RK_SIZES(input), RK_SIZES(call->target));
    *layout = *RK_SHAPE(samples, classes, 1);
    return RK_OK;
}

static rk_status layout_of(rk_shape *layout, const rk_call *call) {
    return (call->layer->variant & SPATIAL ? layout_of_images : layout_of_rows)(layout, call);
}

static rk_status infer_shape(const rk_call *call, rk_shape *output) {
    rk_shape layout;
    RK_TRY(rk_check_has_target(call));
    RK_TRY(layout_of(&layout, call));
    const rk_tensor *weights = call->buffer[WEIGHTS];
    if (weights && rk_count(weights) != layout.size[1])
        return rk_fail(RK_ERROR_SHAPE, "there are %" PRId64 " weights for %" PRId64 " classes",
                       rk_count(weights), layout.size[1]);
    const double smoothing = call->setting[SMOOTHING].number;
    if (smoothing < 0 || smoothing > 1)
        return rk_fail(RK_ERROR_ARGUMENT, "labelSmoothing must lie between 0 and 1, but is %g",
                       smoothing);
    return rk_shape_of_loss(call, output);
}

/* ---- Recognising the operands of this thread's last forward pass ---- */

/* Numbers that change whenever a tensor is written or another takes its place. */
typedef struct stamp {
    uint64_t address, version, count, stride;
} stamp;

typedef struct operand_stamps {
    stamp input, target, weights, total;
    int64_t ignored;
} operand_stamps;

static _Thread_local operand_stamps last_forward;

static stamp stamp_of(const rk_tensor *tensor) {
    if (!tensor || tensor->ndim == 0) return (stamp){0};
    return (stamp){(uintptr_t)rk_data(tensor), rk_storage_version(tensor->storage),
                   (uint64_t)rk_count(tensor), (uint64_t)tensor->stride[0]};
}

static operand_stamps stamps_of(const rk_call *call) {
    return (operand_stamps){stamp_of(call->input), stamp_of(call->target),
                            stamp_of(call->buffer[WEIGHTS]), stamp_of(call->buffer[TOTAL]),
                            call->setting[IGNORED].integer};
}

/* A new tensor may reuse a freed one's address and version. Such an input has not been kept, and
 * a lone target, which may be a number in a temporary tensor, is never trusted. */
static bool sums_are_current(const rk_call *call) {
    const operand_stamps now = stamps_of(call);
    return rk_count(call->target) > 1 && rk_tensor_is_kept(call->input) &&
           memcmp(&now, &last_forward, sizeof now) == 0;
}

/* ---- The methods ---- */

typedef struct operands {
    rk_tensor scores, target;
    rk_tensor *log_sum;
    rk_class_loss_args args;
} operands;

/* Staging cuts a class to a whole number, which may only remove rounding error. */
static rk_status check_whole(const rk_call *call) {
    static const double rounding = 1e-3;
    if (!rk_dtype_is_floating(call->target->dtype) || !rk_target_is_on_host(call)) return RK_OK;
    double fraction = 0;
    RK_TRY(rk_reduce_all(&fraction, RK_FOLD_MAX, RK_EXPR(frac, .x = call->target)));
    if (fraction > rounding)
        return rk_fail(RK_ERROR_RANGE,
                       "classes are whole numbers, but a target has a fraction of %g", fraction);
    return RK_OK;
}

static rk_status stage(operands *staged, const rk_call *call) {
    rk_shape layout;
    const rk_tensor *scores = NULL, *target = NULL;
    RK_TRY(layout_of(&layout, call));
    RK_TRY(check_whole(call));
    RK_TRY(rk_stage(&scores, call->input, call->buffer[SCORES]));
    RK_TRY(rk_stage(&target, call->target, call->buffer[TARGET]));
    staged->scores = rk_reshaped(scores, &layout);
    staged->target = rk_reshaped(target, RK_SHAPE(layout.size[0], layout.size[2]));
    staged->log_sum = call->layer->variant & LOGITS ? call->buffer[LOG_SUM] : NULL;
    staged->args = (rk_class_loss_args){call->setting[AVERAGE].flag, call->setting[IGNORED].integer,
                                        call->setting[SMOOTHING].number};
    return RK_OK;
}

static rk_status compute_sums(const operands *staged, const rk_call *call) {
    last_forward = (operand_stamps){0};
    RK_TRY(rk_own(call->output, &call->output_shape));
    RK_TRY(rk_tensor_resize(call->buffer[TOTAL], RK_SHAPE(1)));
    if (staged->log_sum) RK_TRY(rk_tensor_resize(staged->log_sum, &staged->target.shape));
    RK_TRY(rk_launch(rk_kernel_class_loss,
                     &(rk_task){
                         .type = call->input->dtype,
                         .out = {call->output, call->buffer[TOTAL], staged->log_sum},
                         .in = {&staged->scores, &staged->target, call->buffer[WEIGHTS]},
                         .args = &staged->args,
                     }));
    last_forward = stamps_of(call);
    return RK_OK;
}

static rk_status update_output(const rk_call *call) {
    operands staged;
    RK_TRY(stage(&staged, call));
    return compute_sums(&staged, call);
}

static rk_status update_grad_input(const rk_call *call) {
    operands staged;
    RK_TRY(stage(&staged, call));
    const bool lacks_log_sum = staged.log_sum && staged.log_sum->ndim == 0;
    if (lacks_log_sum || !sums_are_current(call)) RK_TRY(compute_sums(&staged, call));
    rk_tensor grad_scores = rk_reshaped(call->grad_input, &staged.scores.shape);
    return rk_launch(rk_kernel_class_loss_grad,
                     &(rk_task){
                         .type = call->input->dtype,
                         .out = {&grad_scores},
                         .in = {&staged.scores, &staged.target, call->buffer[WEIGHTS],
                                call->buffer[TOTAL], staged.log_sum},
                         .args = &staged.args,
                     });
}

static const rk_layer family = {
    .settings =
        {
            [AVERAGE] = {"sizeAverage", RK_SETTING_BOOLEAN, 1},
            [IGNORED] = {"ignoreIndex", RK_SETTING_INTEGER, -100},
            [SMOOTHING] = {"labelSmoothing", RK_SETTING_NUMBER},
        },
    .buffers =
        {
            [WEIGHTS] = {"weights", RK_BUFFER_OPTIONAL},
            [TARGET] = {"target_tensor", RK_BUFFER_WORK, RK_LONG},
            [TOTAL] = {"total_weight_tensor", RK_BUFFER_WORK},
            [SCORES] = {"input_tensor", RK_BUFFER_WORK},
            [LOG_SUM] = {"log_sum_tensor", RK_BUFFER_WORK},
        },
    .is_criterion = true,
    .backward_reads = RK_READS_INPUT,
    .infer_shape = infer_shape,
    .update_output = update_output,
    .update_grad_input = update_grad_input,
};

RK_AT_LOAD void register_class_losses(void) {
    static const char *const names[] = {
        [0] = "ClassNLLCriterion",
        [LOGITS] = "CrossEntropyCriterion",
        [SPATIAL] = "SpatialClassNLLCriterion",
        [SPATIAL | LOGITS] = "SpatialCrossEntropyCriterion",
    };
    static rk_layer layers[RK_LENGTH(names)];
    for (int variant = 0; variant < RK_LENGTH(names); variant++) {
        layers[variant] = family;
        layers[variant].name = names[variant];
        layers[variant].variant = variant;
        rk_layer_register(&layers[variant]);
    }
}
