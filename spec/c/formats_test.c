/* The passes that depend on a device's capabilities, each alone, on the meta device. */
#include "check.h"
#include "kernel/meta.h"
#include "plan/passes.h"

#include <string.h>

enum { CHANNELS = 4, SIDE = 6, MOST_LAYERS = 6 };

/* A line of layers. Every window is 1 x 1, so that all of them keep the shape. */
typedef struct fixture {
    rk_program *program;
    rk_plan *plan;
    rk_tensor *input, *weight, *vector;
} fixture;

static void drop(fixture *made) {
    rk_plan_free(made->plan);
    rk_program_free(made->program);
    rk_tensor_release(made->input);
    rk_tensor_release(made->weight);
    rk_tensor_release(made->vector);
}

#define FIXTURE __attribute__((cleanup(drop))) fixture
#define LAYERS(...) ((const char *const[MOST_LAYERS + 1]){__VA_ARGS__})

static const rk_capabilities none = {0}, all = {1U << RK_FLOAT, true, true};

static rk_status add_layer(fixture *made, const char *name) {
    rk_program *program = made->program;
    rk_call call = {.buffer = {made->vector, made->vector}};
    RK_TRY(rk_layer_find(&call.layer, name));
    if (strcmp(name, "SpatialConvolution") == 0) call.param[0] = made->weight;
    RK_EACH_SLOT(i, call.layer->settings) {
        const rk_setting *setting = &call.layer->settings[i];
        RK_TRY(rk_setting_parse(&call.setting[i], setting, isnan(setting->fallback) ? 1 : NAN));
    }
    RK_TRY(rk_program_add(program, &call, 1));
    program->operations[program->operation_count - 1].sources[0] = program->operation_count - 1;
    return RK_OK;
}

/* Gives a plan that has its shapes. */
static rk_status make(fixture *made, rk_capabilities capabilities, rk_dtype dtype,
                      const char *const *names) {
    rk_device *device = NULL;
    RK_TRY(rk_meta_open(&device));
    device->capabilities = capabilities;
    RK_TRY(rk_tensor_new(&made->input, device, dtype, RK_SHAPE(2, CHANNELS, SIDE, SIDE)));
    RK_TRY(rk_tensor_new(&made->weight, device, dtype, RK_SHAPE(CHANNELS, CHANNELS)));
    RK_TRY(rk_tensor_new(&made->vector, device, dtype, RK_SHAPE(CHANNELS)));
    int count = 0;
    while (names[count]) count++;
    RK_TRY(rk_program_new(&made->program, 1, count, 1));
    made->program->keeps = made->program->wants_gradient[0] = true;
    made->program->outputs[0] = count;
    for (int k = 0; k < count; k++) RK_TRY(add_layer(made, names[k]));
    RK_TRY(rk_plan_start(&made->plan, made->program, (const rk_tensor *[]){made->input}));
    return rk_pass_shapes(made->plan);
}

/* A letter for each layer's output: p for plain, l for channels-last, b for bfloat16, B for both.
 */
static bool has_formats(const rk_plan *plan, const char *letters) {
    for (int k = 0; letters[k]; k++) {
        const rk_format format = rk_format_of(rk_tensor_of(plan, k + 1));
        if ("plbB"[format.channels_last + 2 * format.bfloat16] != letters[k]) return false;
    }
    return true;
}

static int count_copies(const rk_plan *plan) {
    int count = 0;
    for (const rk_step *step = plan->steps; step < plan->steps + plan->step_count; step++)
        count += step->kind == RK_STEP_MAP && step->formula.op == rk_op_copy;
    return count;
}

#define MIXED                                                                                      \
    LAYERS("Tanh", "SpatialConvolution", "BatchNormalization", "Dropout", "SoftMax", "Tanh")

TEST(channels_last_runs_from_a_convolution_to_a_layer_that_cannot_take_it) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, all, RK_FLOAT, MIXED));
    CHECK_OK(rk_pass_formats(made.plan));
    CHECK(has_formats(made.plan, "plllpp"));
    CHECK(rk_tensor_of(made.plan, 2)->stride[3] == CHANNELS);
}

TEST(a_device_without_the_capability_keeps_the_plain_format) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, none, RK_FLOAT, MIXED));
    CHECK_OK(rk_pass_formats(made.plan));
    CHECK(has_formats(made.plan, "pppppp"));
}

TEST(a_type_without_the_capability_keeps_the_plain_format) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, all, RK_DOUBLE, MIXED));
    CHECK_OK(rk_pass_formats(made.plan));
    CHECK(has_formats(made.plan, "pppppp"));
}

TEST(bfloat16_ends_where_a_layer_needs_float) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, all, RK_FLOAT, MIXED));
    made.program->bfloat16 = true;
    CHECK_OK(rk_pass_formats(made.plan));
    CHECK(has_formats(made.plan, "pBBlpp"));
}

TEST(bfloat16_without_the_capability_fails_at_the_first_matmul) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, none, RK_FLOAT, MIXED));
    made.program->bfloat16 = true;
    CHECK(rk_pass_formats(made.plan) == RK_ERROR_TYPE);
    CHECK(made.program->failed == 1);
}

TEST(formats_change_only_at_the_four_ports) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, all, RK_FLOAT,
                  LAYERS("SpatialConvolution", "BatchNormalization", "ReLU", "SpatialMaxPooling",
                         "SpatialConvolution")));
    made.program->bfloat16 = true;
    CHECK_OK(rk_pass_formats(made.plan));
    CHECK_OK(rk_pass_schedule(made.plan));
    CHECK_OK(rk_pass_share(made.plan));
    CHECK(count_copies(made.plan) == 4);
}

TEST(an_activation_joins_its_convolution_if_its_output_gives_its_derivative) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, all, RK_FLOAT,
                  LAYERS("SpatialConvolution", "Tanh", "Tanh", "SpatialConvolution", "Square")));
    CHECK_OK(rk_pass_activate(made.plan));
    const rk_plan_node *nodes = made.plan->nodes;
    CHECK(nodes[0].form == RK_FORM_ABSORBED && nodes[1].activates);
    CHECK(nodes[2].form == RK_FORM_POINTWISE && nodes[4].form == RK_FORM_POINTWISE);
}

TEST(an_activation_stays_apart_without_the_capability) {
    FIXTURE made = {0};
    CHECK_OK(make(&made, none, RK_FLOAT, LAYERS("SpatialConvolution", "Tanh")));
    CHECK_OK(rk_pass_activate(made.plan));
    CHECK(made.plan->nodes[1].form == RK_FORM_POINTWISE);
}
