/* A module made in C: the state that a Lua module keeps in its fields. */
#include "base/heap.h"
#include "layer/run.h"

#include <rekindle/arithmetic.h>
#include <rekindle/module.h>

#include <string.h>

struct rk_module {
    const rk_layer *layer;
    rk_generator *generator;
    double number[RK_MAX_SETTINGS]; /* NaN until it is set */
    rk_shape sizes[RK_MAX_SETTINGS];
    rk_tensor *output;
    rk_tensor *param[RK_MAX_PARAMS], *grad_param[RK_MAX_PARAMS], *buffer[RK_MAX_BUFFERS];
    rk_tensor **grad_inputs;
    int grad_input_count;
    bool forward_trained; /* the mode of the last forward */
};

static rk_status named(const rk_module *module, rk_status status) {
    if (status == RK_OK) return RK_OK;
    return rk_fail(status, "%s: %s", module->layer->name, rk_last_error());
}

static rk_status make_tensors(rk_module *module, rk_device *device, rk_dtype dtype) {
    const rk_layer *layer = module->layer;
    RK_TRY(rk_tensor_new(&module->output, device, dtype, NULL));
    RK_EACH_SLOT(i, layer->params) {
        RK_TRY(rk_tensor_new(&module->param[i], device, dtype, NULL));
        RK_TRY(rk_tensor_new(&module->grad_param[i], device, dtype, NULL));
    }
    RK_EACH_SLOT(i, layer->buffers) {
        const rk_dtype own = rk_buffer_dtype(&layer->buffers[i], dtype);
        RK_TRY(rk_tensor_new(&module->buffer[i], device, own, NULL));
    }
    return RK_OK;
}

rk_status rk_module_new(rk_module **module, const char *layer, rk_device *device, rk_dtype dtype) {
    RK_REFUSE_NULL(module, layer, device);
    const rk_layer *found = NULL;
    rk_module *made = NULL;
    RK_TRY(rk_layer_find(&found, layer));
    if (found->is_private) return rk_fail(RK_ERROR_ARGUMENT, "there is no layer named '%s'", layer);
    RK_TRY(RK_NEW(&made, 1));
    made->layer = found;
    for (int i = 0; i < RK_MAX_SETTINGS; i++) made->number[i] = NAN;
    const rk_status status = make_tensors(made, device, dtype);
    if (status == RK_OK)
        *module = made;
    else
        rk_module_free(made);
    return status;
}

static void release_all(rk_tensor **tensors, int count) {
    for (int i = 0; i < count; i++) rk_tensor_release(tensors[i]);
}

void rk_module_free(rk_module *module) {
    if (!module) return;
    rk_tensor_release(module->output);
    release_all(module->param, RK_MAX_PARAMS);
    release_all(module->grad_param, RK_MAX_PARAMS);
    release_all(module->buffer, RK_MAX_BUFFERS);
    release_all(module->grad_inputs, module->grad_input_count);
    free(module->grad_inputs);
    free(module);
}

const char *rk_module_name(const rk_module *module) {
    return module->layer->name;
}

bool rk_module_takes_list(const rk_module *module) {
    return module->layer->takes_list;
}

/* ---- Settings and tensors ---- */

static int find_setting(const rk_layer *layer, const char *field, bool sizes) {
    RK_EACH_SLOT(i, layer->settings) {
        const rk_setting *setting = &layer->settings[i];
        if (strcmp(setting->field, field) == 0 && (setting->kind == RK_SETTING_SIZES) == sizes)
            return i;
    }
    return -1;
}

rk_status rk_module_set(rk_module *module, const char *setting, double value) {
    RK_REFUSE_NULL(module, setting);
    const int i = find_setting(module->layer, setting, false);
    if (i < 0)
        return rk_fail(RK_ERROR_ARGUMENT, "%s: no setting named '%s' takes a number",
                       module->layer->name, setting);
    if (isnan(value))
        return rk_fail(RK_ERROR_ARGUMENT, "%s: %s cannot be NaN", module->layer->name, setting);
    rk_setting_value checked;
    RK_TRY(named(module, rk_setting_parse(&checked, &module->layer->settings[i], value)));
    module->number[i] = value;
    return RK_OK;
}

rk_status rk_module_set_sizes(rk_module *module, const char *setting, const rk_shape *sizes) {
    RK_REFUSE_NULL(module, setting, sizes);
    const int i = find_setting(module->layer, setting, true);
    if (i < 0)
        return rk_fail(RK_ERROR_ARGUMENT, "%s: no setting named '%s' takes sizes",
                       module->layer->name, setting);
    RK_TRY(named(module, rk_shape_check_rank(sizes->ndim)));
    module->sizes[i] = *sizes;
    return RK_OK;
}

void rk_module_set_training(rk_module *module, bool training) {
    const int i = find_setting(module->layer, "train", false);
    if (i >= 0) module->number[i] = training;
}

rk_tensor *rk_module_tensor(rk_module *module, const char *field) {
    const rk_layer *layer = module->layer;
    RK_EACH_SLOT(i, layer->params) {
        if (strcmp(layer->params[i].field, field) == 0) return module->param[i];
        if (strcmp(layer->params[i].grad_field, field) == 0) return module->grad_param[i];
    }
    RK_EACH_SLOT(i, layer->buffers) {
        if (strcmp(layer->buffers[i].field, field) == 0) return module->buffer[i];
    }
    return NULL;
}

/* The slot of the parameter at `index` among those that are present, or -1. */
static int find_parameter(const rk_module *module, int index) {
    RK_EACH_SLOT(i, module->layer->params) {
        if (module->param[i]->ndim > 0 && index-- == 0) return i;
    }
    return -1;
}

rk_tensor *rk_module_parameter(rk_module *module, int index) {
    const int slot = find_parameter(module, index);
    return slot < 0 ? NULL : module->param[slot];
}

rk_tensor *rk_module_gradient(rk_module *module, int index) {
    const int slot = find_parameter(module, index);
    return slot < 0 ? NULL : module->grad_param[slot];
}

rk_tensor *rk_module_output(rk_module *module) {
    return module->output;
}

rk_tensor *rk_module_grad_input(rk_module *module, int index) {
    return index >= 0 && index < module->grad_input_count ? module->grad_inputs[index] : NULL;
}

/* ---- Calls ---- */

static rk_status load(rk_call *call, rk_module *module, bool initial) {
    const rk_layer *layer = module->layer;
    *call = (rk_call){.layer = layer, .output = module->output, .generator = module->generator};
    memcpy(call->param, module->param, sizeof call->param);
    memcpy(call->grad_param, module->grad_param, sizeof call->grad_param);
    memcpy(call->buffer, module->buffer, sizeof call->buffer);
    RK_EACH_SLOT(i, layer->settings) {
        const rk_setting *setting = &layer->settings[i];
        if (setting->kind == RK_SETTING_SIZES)
            call->setting[i].sizes = &module->sizes[i];
        else if (initial || !setting->initial)
            RK_TRY(rk_setting_parse(&call->setting[i], setting, module->number[i]));
    }
    return RK_OK;
}

static rk_status initialize(rk_module *module) {
    if (!module->layer->initialize) return RK_OK;
    if (!module->generator) return rk_fail(RK_ERROR_ARGUMENT, "initialising needs a generator");
    rk_call call;
    RK_TRY(load(&call, module, true));
    RK_EACH_SLOT(i, module->layer->params) {
        module->param[i]->ndim = 0; /* so that one that is no longer wanted is absent */
    }
    RK_TRY(module->layer->initialize(&call));
    RK_EACH_SLOT(i, module->layer->params) {
        RK_TRY(rk_tensor_resize(module->grad_param[i], &module->param[i]->shape));
    }
    return rk_module_zero_gradients(module);
}

rk_status rk_module_initialize(rk_module *module, rk_generator *generator) {
    RK_REFUSE_NULL(module);
    module->generator = generator;
    return named(module, initialize(module));
}

static rk_status infer_shape(rk_module *module, rk_shape *output, const rk_shape *shapes,
                             int count) {
    if (count < 1) return rk_fail(RK_ERROR_ARGUMENT, "there is no input");
    if (module->layer->is_criterion) {
        *output = *RK_SHAPE(1);
        return RK_OK;
    }
    RK_AUTO_FREE rk_tensor *metas = NULL;
    RK_AUTO_FREE const rk_tensor **inputs = NULL;
    RK_TRY(RK_NEW(&metas, count));
    RK_TRY(RK_NEW(&inputs, count));
    for (int i = 0; i < count; i++) {
        int64_t elements = 0;
        RK_TRY(rk_shape_checked_count(&elements, &shapes[i]));
        if (elements > 0) metas[i].shape = shapes[i];
        inputs[i] = &metas[i];
    }
    rk_call call;
    RK_TRY(load(&call, module, false));
    call.inputs = inputs;
    call.input_count = count;
    RK_TRY(rk_run_shape(&call));
    int64_t elements = 0;
    RK_TRY(rk_shape_checked_count(&elements, &call.output_shape));
    *output = call.output_shape;
    return RK_OK;
}

rk_status rk_module_output_shape(rk_module *module, rk_shape *output, const rk_shape *inputs,
                                 int count) {
    RK_REFUSE_NULL(module, output, inputs);
    return named(module, infer_shape(module, output, inputs, count));
}

static rk_status load_inputs(rk_call *call, rk_module *module, rk_tensor *const *inputs,
                             int count) {
    RK_TRY(load(call, module, false));
    if (module->layer->draws && !module->generator)
        return rk_fail(RK_ERROR_STATE, "it needs the generator that rk_module_initialize gives");
    if (count < 1) return rk_fail(RK_ERROR_ARGUMENT, "there is no input");
    for (int i = 0; i < count; i++)
        if (!inputs[i] || inputs[i] == module->output)
            return rk_fail(RK_ERROR_ARGUMENT, "input %d is %s", i + 1,
                           inputs[i] ? "the module's own output: pass a copy" : "missing");
    call->inputs = (const rk_tensor *const *)inputs;
    call->input_count = count;
    const rk_tensor *model = rk_output_model(call);
    if (rk_same_type(model, module->output)) return RK_OK;
    return rk_fail(RK_ERROR_TYPE, "expected an input of type %s, got %s",
                   RK_TYPE_NAME(module->output), RK_TYPE_NAME(model));
}

static rk_status forward(rk_module *module, rk_tensor *const *inputs, int count,
                         const rk_tensor *target) {
    rk_call call;
    RK_TRY(load_inputs(&call, module, inputs, count));
    call.target = target;
    RK_EACH_SLOT(i, call.layer->settings) {
        if (call.layer->settings[i].kind == RK_SETTING_MODE)
            module->forward_trained = call.setting[i].flag;
    }
    return rk_run_forward(&call);
}

rk_status rk_module_forward(rk_module *module, rk_tensor *const *inputs, int count) {
    RK_REFUSE_NULL(module, inputs);
    return named(module, forward(module, inputs, count, NULL));
}

rk_status rk_module_loss(rk_module *module, double *loss, rk_tensor *const *inputs, int count,
                         const rk_tensor *target) {
    RK_REFUSE_NULL(module, loss, inputs, target);
    if (!module->layer->is_criterion)
        return rk_fail(RK_ERROR_ARGUMENT, "%s is not a criterion", module->layer->name);
    RK_TRY(named(module, forward(module, inputs, count, target)));
    return named(module, rk_tensor_read(module->output, loss, RK_DOUBLE, 1));
}

/* Gives each input a gradient of its own type. */
static rk_status make_grad_inputs(rk_module *module, rk_tensor *const *inputs, int count) {
    if (count > module->grad_input_count) {
        rk_tensor **longer = NULL;
        RK_TRY(RK_NEW(&longer, count));
        for (int i = 0; i < module->grad_input_count; i++) longer[i] = module->grad_inputs[i];
        free(module->grad_inputs);
        module->grad_inputs = longer;
        module->grad_input_count = count;
    }
    for (int i = 0; i < count; i++) {
        rk_tensor **gradient = &module->grad_inputs[i], *old = *gradient;
        if (old && rk_same_type(old, inputs[i])) continue;
        RK_TRY(rk_tensor_new(gradient, rk_device_of(inputs[i]), inputs[i]->dtype, NULL));
        rk_tensor_release(old);
    }
    return RK_OK;
}

static rk_status backward(rk_module *module, rk_tensor *const *inputs, int count,
                          const rk_tensor *grad_output, double scale) {
    rk_call call;
    RK_TRY(load_inputs(&call, module, inputs, count));
    RK_TRY(make_grad_inputs(module, inputs, count));
    call.grad_inputs = module->grad_inputs;
    RK_EACH_SLOT(i, call.layer->settings) {
        if (call.layer->settings[i].kind == RK_SETTING_MODE && module->output->ndim > 0)
            call.setting[i].flag = module->forward_trained;
    }
    if (module->layer->is_criterion)
        call.target = grad_output;
    else
        call.grad_output = grad_output;
    for (int i = 0; i < count; i++)
        if (grad_output == module->grad_inputs[i])
            return rk_fail(RK_ERROR_ARGUMENT,
                           "gradOutput is the module's own gradInput: pass a copy");
    return rk_run_backward(&call, true, scale);
}

rk_status rk_module_backward(rk_module *module, rk_tensor *const *inputs, int count,
                             const rk_tensor *grad_output, double scale) {
    RK_REFUSE_NULL(module, inputs, grad_output);
    return named(module, backward(module, inputs, count, grad_output, scale));
}

rk_status rk_module_zero_gradients(rk_module *module) {
    RK_REFUSE_NULL(module);
    RK_EACH_SLOT(i, module->layer->params) {
        RK_TRY(named(module, rk_fill(module->grad_param[i], 0)));
    }
    return RK_OK;
}

rk_status rk_module_update(rk_module *module, double rate) {
    RK_REFUSE_NULL(module);
    RK_EACH_SLOT(i, module->layer->params) {
        rk_tensor *param = module->param[i];
        RK_TRY(named(module, rk_add(param, param, -rate, module->grad_param[i])));
    }
    return RK_OK;
}
