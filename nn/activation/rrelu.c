/* nn.RReLU: a leaky rectifier whose slope is drawn for each element in training, and is the mean of
 * those draws in evaluation. */
#include "layer/layer.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/reduce.h"

enum { LOWER, UPPER, TRAIN, IN_PLACE };
enum { NOISE, LEAKS, PLACES, DRAWS };

/* Only the elements that leak take a number from the stream, in row-major order. A running count
 * of them gives each one's place among the draws. */
static rk_status draw_slopes(const rk_call *call) {
    rk_tensor *noise = call->buffer[NOISE], *leaks = call->buffer[LEAKS];
    rk_tensor *places = call->buffer[PLACES], *samples = call->buffer[DRAWS];
    const rk_shape flat = *RK_SHAPE(rk_count(call->input));
    RK_TRY(rk_own(noise, &call->output_shape));
    RK_TRY(rk_own(leaks, &call->output_shape));
    RK_TRY(rk_own(places, &flat));
    RK_TRY(rk_own(samples, &flat));
    RK_TRY(rk_map(leaks, RK_EXPR(le, .x = call->input)));
    double count = 0;
    RK_TRY(rk_sum(&count, leaks));
    if (count == 0) return rk_fill(noise, 1);

    const rk_tensor marks = rk_reshaped(leaks, &flat);
    const rk_line_args running = {.fold = RK_FOLD_SUM};
    RK_TRY(rk_launch(rk_kernel_scan, &(rk_task){RK_LONG, {places}, {&marks}, &running}));
    RK_TRY(rk_map(places, RK_EXPR(cmax, .x = places, .number = 1)));
    rk_tensor drawn = rk_narrowed(samples, 0, 0, (int64_t)count),
              slopes = rk_reshaped(noise, &flat);
    RK_TRY(rk_uniform(&drawn, call->generator, call->setting[LOWER].number,
                      call->setting[UPPER].number));
    RK_TRY(rk_gather(&slopes, &drawn, 0, places));
    return rk_map(noise, RK_EXPR(where, .x = leaks, .u = noise, .number = 1));
}

static double mean_slope(const rk_call *call) {
    return (call->setting[LOWER].number + call->setting[UPPER].number) / 2;
}

static rk_status leak_output(const rk_call *call) {
    if (!call->setting[TRAIN].flag)
        return rk_map(call->output, RK_EXPR(leaky_relu, .x = call->input, .a = mean_slope(call)));
    RK_TRY(draw_slopes(call));
    return rk_mul(call->output, call->input, call->buffer[NOISE]);
}

static rk_status leak_grad_input(const rk_call *call) {
    if (!call->setting[TRAIN].flag)
        return rk_map(call->grad_input, RK_EXPR(leaky_relu_grad, .x = call->input,
                                                .v = call->grad_output, .a = mean_slope(call)));
    RK_TRY(rk_check_saved(call->buffer[NOISE], &call->output_shape));
    return rk_mul(call->grad_input, call->grad_output, call->buffer[NOISE]);
}

static bool draws(const rk_call *call) {
    return call->setting[TRAIN].flag;
}

static bool in_place(const rk_call *call) {
    return call->setting[IN_PLACE].flag && mean_slope(call) >= 0;
}

static const rk_layer rrelu = {
    .name = "RReLU",
    .settings =
        {
            [LOWER] = {"lower", RK_SETTING_NUMBER, 1.0 / 8},
            [UPPER] = {"upper", RK_SETTING_NUMBER, 1.0 / 3},
            [TRAIN] = {"train", RK_SETTING_MODE, true},
            [IN_PLACE] = {"inplace", RK_SETTING_BOOLEAN},
        },
    .buffers =
        {
            [NOISE] = {"noise"},
            [LEAKS] = {"_leaks", .dtype = RK_LONG},
            [PLACES] = {"_places", .dtype = RK_LONG},
            [DRAWS] = {"_draws"},
        },
    .draws = draws,
    .backward_reads = RK_READS_INPUT,
    .infer_shape = rk_shape_like_input,
    .in_place = in_place,
    RK_METHODS(leak),
};

RK_REGISTER_LAYERS(&rrelu)
