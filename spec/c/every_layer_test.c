/* Every registered layer and criterion: short of memory, and given settings and inputs at random.
 * Settings and sizes that suit each are found by trial, so a new layer needs no entry here. */
#include "layer/run.h"
#include "operands.h"
#include "out_of_memory.h"

#include <rekindle/module.h>

enum { MOST_DIMS = 5, MOST_INPUTS = 3, ROUNDS = 300 };

/* Every size is 2, and so is every setting that has no default, unless it is 1. */
typedef struct config {
    int ndim, input_count;
    int target_ndim; /* of a criterion */
    int number;
} config;

typedef struct scene {
    const rk_layer *layer;
    rk_device *device;
    config config;
    rk_generator *generator;
    rk_module *module;
    rk_tensor *inputs[MOST_INPUTS], *given; /* the target, or the output's gradient */
} scene;

static rk_shape cube(int ndim) {
    rk_shape shape = {ndim};
    for (int d = 0; d < ndim; d++) shape.size[d] = 2;
    return shape;
}

/* Not contiguous, since that takes the paths that copy. */
static rk_status make_tensor(scene *s, rk_tensor **tensor, rk_shape shape, bool holds_positions) {
    shape.size[shape.ndim++] = 2;
    RK_TRY(rk_tensor_new(tensor, s->device, RK_FLOAT, &shape));
    RK_TRY(holds_positions ? rk_fill(*tensor, 1) : rk_uniform(*tensor, s->generator, 0.1, 0.9));
    return rk_tensor_select(*tensor, *tensor, shape.ndim - 1, 0);
}

static rk_status set_up(void *opaque) {
    scene *s = opaque;
    *s = (scene){s->layer, s->device, s->config};
    const bool takes_indices = s->layer->input_types == RK_INPUT_INDICES;
    RK_TRY(rk_generator_new(&s->generator, 1));
    for (int i = 0; i < s->config.input_count; i++)
        RK_TRY(make_tensor(s, &s->inputs[i], cube(s->config.ndim), takes_indices));
    if (!s->layer->is_criterion) return rk_tensor_new(&s->given, s->device, RK_FLOAT, NULL);
    return make_tensor(s, &s->given, cube(s->config.target_ndim), true);
}

static rk_status configure(const scene *s) {
    const int number = s->config.number;
    RK_EACH_SLOT(i, s->layer->settings) {
        const rk_setting *setting = &s->layer->settings[i];
        const bool is_unset = setting->kind == RK_SETTING_POSITIVE && setting->fallback == 0;
        if (setting->kind == RK_SETTING_SIZES)
            RK_TRY(rk_module_set_sizes(s->module, setting->field, RK_SHAPE(number, 2)));
        else if (isnan(setting->fallback) || is_unset)
            RK_TRY(rk_module_set(s->module, setting->field, number));
    }
    return RK_OK;
}

static rk_status run_both_ways(scene *s) {
    const int count = s->config.input_count;
    double loss = 0;
    if (s->layer->is_criterion) {
        RK_TRY(rk_module_loss(s->module, &loss, s->inputs, count, s->given));
    } else {
        RK_TRY(rk_module_forward(s->module, s->inputs, count));
        RK_TRY(rk_tensor_resize(s->given, rk_tensor_shape(rk_module_output(s->module))));
        RK_TRY(rk_uniform(s->given, s->generator, -1, 1));
    }
    return rk_module_backward(s->module, s->inputs, count, s->given, 1);
}

/* A module that a failed attempt has left is used again. */
static rk_status attempt(void *opaque) {
    scene *s = opaque;
    if (!s->module) RK_TRY(rk_module_new(&s->module, s->layer->name, s->device, RK_FLOAT));
    rk_generator_seed(s->generator, 1);
    RK_TRY(configure(s));
    RK_TRY(rk_module_initialize(s->module, s->generator));
    RK_TRY(run_both_ways(s));
    return rk_module_update(s->module, 0.5);
}

static double digest(void *opaque) {
    const scene *s = opaque;
    double sum = digest_of(rk_module_output(s->module));
    for (int i = 0; i < MOST_INPUTS; i++)
        sum += digest_of(s->inputs[i]) + digest_of(rk_module_grad_input(s->module, i));
    for (int i = 0; i < RK_MAX_PARAMS; i++) sum += digest_of(rk_module_parameter(s->module, i));
    return sum;
}

static void tear_down(void *opaque) {
    const scene *s = opaque;
    rk_module_free(s->module);
    rk_generator_free(s->generator);
    rk_tensor_release(s->given);
    for (int i = 0; i < MOST_INPUTS; i++) rk_tensor_release(s->inputs[i]);
}

static bool works(scene *s) {
    const bool worked = set_up(s) == RK_OK && attempt(s) == RK_OK;
    tear_down(s);
    return worked;
}

static bool find_config_of(scene *s, int count) {
    for (int number = 2; number >= 1; number--)
        for (int ndim = MOST_DIMS; ndim >= 1; ndim--)
            for (int fewer = 0; fewer <= s->layer->is_criterion && fewer < ndim; fewer++) {
                s->config = (config){ndim, count, ndim - fewer, number};
                if (works(s)) return true;
            }
    return false;
}

static bool find_config(scene *s) {
    if (s->layer->takes_list && (find_config_of(s, 2) || find_config_of(s, MOST_INPUTS)))
        return true;
    if (find_config_of(s, 1)) return true;
    printf("no config suits %s\n", s->layer->name);
    return false;
}

/* The number of layers for which `holds` does not. */
static int failures(rk_device *device, bool (*holds)(scene *s)) {
    int count = 0;
    for (int i = 0; rk_layer_at(i); i++) {
        scene s = {rk_layer_at(i), device};
        count += !s.layer->is_private && !(find_config(&s) && holds(&s));
    }
    return count;
}

static bool survives(scene *s) {
    return survives_allocation_failures(&(work){set_up, attempt, digest, tear_down, s},
                                        s->layer->name);
}

TEST(any_allocation_may_fail_on_the_cpu) {
    CHECK(rk_layer_at(0) && failures(rk_cpu(), survives) == 0);
}

TEST(any_allocation_may_fail_on_another_device) {
    CHECK(failures(remote_device(), survives) == 0);
}

/* ---- Settings, parameters and inputs that do not fit ---- */

static rk_shape any_shape(void) {
    rk_shape shape = {(int)any_below(MOST_DIMS + 1)};
    for (int d = 0; d < shape.ndim; d++) shape.size[d] = 1 + any_below(3);
    return shape;
}

static void spoil_setting(const scene *s) {
    static const double numbers[] = {-INT32_MAX, -2, -1, 0, 0.5, 1, 3, 4, INT32_MAX, INFINITY};
    int count = 0;
    RK_EACH_SLOT(i, s->layer->settings) count++;
    if (count == 0) return;
    const char *field = s->layer->settings[any_below(count)].field;
    rk_shape sizes = any_shape();
    sizes.size[0] = rk_truncate(numbers[any_below(RK_LENGTH(numbers))]);
    if (rk_module_set(s->module, field, numbers[any_below(RK_LENGTH(numbers))]) != RK_OK)
        rk_module_set_sizes(s->module, field, &sizes);
}

/* Resizes an input, the gradient, or a tensor that the module holds. */
static void spoil_tensor(const scene *s) {
    const char *buffer = s->layer->buffers[any_below(RK_MAX_BUFFERS)].field;
    rk_tensor *const tensors[] = {
        s->inputs[any_below(s->config.input_count)],
        s->given,
        rk_module_output(s->module),
        rk_module_parameter(s->module, (int)any_below(2)),
        rk_module_gradient(s->module, (int)any_below(2)),
        buffer ? rk_module_tensor(s->module, buffer) : NULL,
    };
    const rk_shape shape = any_shape();
    rk_tensor *tensor = tensors[any_below(RK_LENGTH(tensors))];
    if (rk_tensor_resize(tensor, &shape) == RK_OK) rk_fill(tensor, (double)any_below(5) - 1);
}

/* Settings near the largest ask for outputs that could fill the machine's memory. */
static bool is_modest(const scene *s) {
    enum { MOST_ELEMENTS = 10000 };
    rk_shape inputs[MOST_INPUTS], output;
    for (int i = 0; i < s->config.input_count; i++) inputs[i] = s->inputs[i]->shape;
    return rk_module_output_shape(s->module, &output, inputs, s->config.input_count) != RK_OK ||
           rk_shape_count(&output) <= MOST_ELEMENTS;
}

/* Backward comes first, to meet what an earlier forward left. */
static bool explains_each_refusal(scene *s) {
    bool explained = true;
    for (int round = 0; round < ROUNDS && explained; round++) {
        explained = set_up(s) == RK_OK && attempt(s) == RK_OK;
        for (int64_t i = any_below(3); explained && i >= 0; i--)
            (any_below(2) ? spoil_setting : spoil_tensor)(s);
        if (explained && is_modest(s)) {
            rk_module_backward(s->module, s->inputs, s->config.input_count, s->given, 1);
            explained = run_both_ways(s) == RK_OK || strstr(rk_last_error(), s->layer->name);
        }
        tear_down(s);
    }
    if (!explained) printf("%s: %s\n", s->layer->name, rk_last_error());
    return explained;
}

TEST(what_does_not_fit_is_refused_by_name) {
    CHECK(failures(rk_cpu(), explains_each_refusal) == 0);
}
