/* The runner: the one way to call a layer. Whatever holds a module's state (the Lua binding,
 * rk_module or a plan) fills in an rk_call, with NULL for what it lacks, and these functions do the
 * rest. Their messages do not name the layer.
 *
 * The holder supplies an output, input gradients and buffers of the right types, and no result that
 * it writes is the same rk_tensor as an input. The runner sets `input`, `grad_input` and
 * `output_shape`. */
#ifndef RK_LAYER_RUN_H
#define RK_LAYER_RUN_H

#include "layer/layer.h"

/* Loops `i` over the entries of one of a descriptor's lists. */
#define RK_EACH_SLOT(i, list) for (int i = 0; i < RK_LENGTH(list) && (list)[i].field; i++)

/* Checks a number against a setting of any kind but sizes. NaN stands for one that is not set. */
rk_status rk_setting_parse(rk_setting_value *value, const rk_setting *setting, double number);

/* Whether the holder makes the buffer when it is first needed. */
static inline bool rk_buffer_is_transient(const rk_buffer *buffer) {
    return buffer->role == RK_BUFFER_WORK || buffer->role == RK_BUFFER_SAVED;
}

static inline rk_dtype rk_buffer_dtype(const rk_buffer *buffer, rk_dtype output) {
    return buffer->dtype == RK_BYTE ? output : buffer->dtype;
}

/* The tensor whose device the output is on. */
static inline const rk_tensor *rk_output_model(const rk_call *call) {
    const rk_layer *layer = call->layer;
    const bool by_param =
        layer->input_types == RK_INPUT_INDICES && layer->params[0].field && call->param[0];
    return by_param ? call->param[0] : call->inputs[0];
}

/* The element type of the output. An input's gradient has the type of that input instead. */
static inline rk_dtype rk_output_dtype(const rk_call *call) {
    const rk_tensor *model = rk_output_model(call);
    return model == call->inputs[0] ? model->dtype : rk_dtype_widened(model->dtype);
}

/* Sets `output_shape`. The tensors need only have shapes, and there need be no results. */
rk_status rk_run_shape(rk_call *call);

rk_status rk_run_forward(rk_call *call);

/* Computes the input gradients unless `grad_inputs` is NULL, and with `accumulate` adds `scale`
 * times the parameters' gradients. */
rk_status rk_run_backward(rk_call *call, bool accumulate, double scale);

/* ---- The parts, for a plan, which checks once and places the results itself ---- */

/* rk_run_shape, and the checks of the types. A transient buffer may be NULL. */
rk_status rk_run_check(rk_call *call);

/* Checks the parameters' gradients, and sizes any that is empty. */
rk_status rk_run_check_gradients(rk_call *call);

/* Whether a gradient of one shape serves for the other. Scripts pass gradients flattened or
 * regrouped, but sizes that are merely in another order are a mistake. */
bool rk_is_regrouping(const rk_shape *a, const rk_shape *b);

/* Calls the forward method. */
rk_status rk_run_output(const rk_call *call);

/* Calls the backward methods that `grad_inputs` and `accumulate` ask for. */
rk_status rk_run_gradients(const rk_call *call, bool accumulate, double scale);

#endif
