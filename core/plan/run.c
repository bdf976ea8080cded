/* The passes of a plan: giving its values their memory, and then running its steps. */
#include "ops/copy.h"
#include "plan/passes.h"

/* Points a root, and each value that shares its memory, at a storage. */
static void bind(rk_plan *plan, rk_value *root, rk_storage *block, int64_t start) {
    if (root->block == block && root->start == start) return;
    for (rk_value *value = root; value;
         value = value->next == RK_NONE ? NULL : &plan->values[value->next]) {
        rk_storage_retain(block);
        rk_storage_release(value->tensor.storage);
        value->tensor.storage = block;
        value->tensor.offset = start;
    }
    rk_storage_retain(block);
    rk_storage_release(root->block);
    root->block = block;
    root->start = start;
}

/* ---- The arena ---- */

/* A value that has no place gets an empty storage, so that a layer that reads it fails. */
static rk_status make_block(rk_plan *plan, rk_value *root) {
    const rk_tensor *model = &root->tensor;
    const int64_t count = root->home == RK_HOME_ARENA ? rk_count(model) : 0;
    rk_storage *block = NULL;
    if (root->place == RK_NONE && count > 0)
        RK_TRY(rk_storage_new(&block, rk_device_of(model), model->dtype, count));
    else
        RK_TRY(rk_storage_wrap(&block, rk_device_of(model), model->dtype, NULL, count, NULL, NULL));
    bind(plan, root, block, 0);
    rk_storage_release(block);
    return RK_OK;
}

rk_status rk_plan_reserve(rk_plan *plan) {
    rk_storage **arena = plan->program->arena;
    const int64_t bytes = rk_max(plan->arena_bytes, 1);
    if (!*arena || (*arena)->size < bytes || (*arena)->device != plan->device) {
        rk_storage_release(*arena);
        *arena = NULL;
        RK_TRY(rk_storage_new(arena, plan->device, RK_BYTE, bytes));
    }
    if (plan->bound == (*arena)->data) return RK_OK;
    for (int v = 0; v < plan->value_count; v++) {
        rk_value *root = &plan->values[v];
        if (root->parent != v || root->home == RK_HOME_PORT || root->born == RK_NONE) continue;
        if (!root->block) RK_TRY(make_block(plan, root));
        if (root->block && root->place != RK_NONE)
            root->block->data = (char *)(*arena)->data + root->place;
    }
    plan->bound = (*arena)->data;
    return RK_OK;
}

/* ---- Ports ---- */

/* Without a `result`, the port writes to its staging tensor. */
static rk_status bind_result(rk_plan *plan, int port, rk_tensor *result) {
    rk_value *root = &plan->values[port];
    const rk_tensor *model = &root->tensor;
    if (!result && !root->staging)
        RK_TRY(rk_tensor_new(&root->staging, rk_device_of(model), model->dtype, NULL));
    if (!result) result = root->staging;
    RK_TRY(rk_own(result, &model->shape));
    RK_TRY(rk_check_bounds(result));
    bind(plan, root, result->storage, result->offset);
    return RK_OK;
}

static rk_status bind_operand(rk_plan *plan, int port, const rk_tensor *given) {
    rk_value *root = &plan->values[port];
    RK_TRY(rk_check_bounds(given));
    if (rk_is_contiguous(given)) {
        bind(plan, root, given->storage, given->offset);
        return RK_OK;
    }
    RK_TRY(bind_result(plan, port, NULL));
    rk_tensor copy = rk_reshaped(&root->tensor, &given->shape);
    return rk_copy(&copy, given);
}

/* ---- The passes ---- */

rk_status rk_plan_forward(rk_plan *plan, const rk_tensor *const *inputs, rk_tensor *const *outputs,
                          rk_generator *generator) {
    RK_TRY(rk_plan_reserve(plan));
    for (int i = 0; i < plan->program->input_count; i++) {
        RK_TRY(bind_operand(plan, i, inputs[i]));
        rk_tensor_keep(inputs[i]);
    }
    for (int i = 0; i < plan->program->output_count; i++)
        RK_TRY(bind_result(plan, plan->outputs[i], outputs ? outputs[i] : NULL));
    return rk_plan_run(plan, &(rk_run){false, generator});
}

static rk_status check_grad_output(const rk_tensor *given, const rk_tensor *output) {
    if (given->dtype != output->dtype || rk_device_of(given) != rk_device_of(output))
        return rk_fail(RK_ERROR_TYPE, "the output is %s, but gradOutput is %s: convert one of them",
                       RK_TYPE_NAME(output), RK_TYPE_NAME(given));
    if (rk_shape_equal(&given->shape, &output->shape) ||
        rk_is_regrouping(&given->shape, &output->shape))
        return RK_OK;
    return rk_fail(RK_ERROR_SHAPE, "expected a gradOutput of size %s, got %s", RK_SIZES(output),
                   RK_SIZES(given));
}

/* The check expects the parameters' gradients in the input's type. They stay Float when the input
 * is bfloat16, so it is shown that input as Float. */
static rk_status check_grad_params(rk_plan_node *node) {
    if (!node->format.bfloat16) return rk_run_check_gradients(&node->call);
    rk_call call = node->call;
    const rk_tensor widened = rk_formatted(call.input, (rk_format){0});
    call.input = &widened;
    call.inputs = &call.input;
    return rk_run_check_gradients(&call);
}

/* All are checked before any is changed. */
static rk_status provide_grad_params(rk_plan *plan, bool accumulate) {
    for (int k = plan->forward_count; k < plan->step_count; k++) {
        if (plan->steps[k].kind != RK_STEP_BACKWARD) continue;
        rk_plan_node *node = &plan->nodes[plan->steps[k].node];
        const rk_operation *operation = rk_operation_of(plan, node);
        const bool learns = accumulate && !operation->is_frozen;
        RK_EACH_SLOT(i, node->call.layer->params) {
            node->call.grad_param[i] =
                learns && node->call.param[i] ? operation->call.grad_param[i] : NULL;
        }
        plan->program->failed = node->operation;
        if (learns) RK_TRY(check_grad_params(node));
    }
    plan->program->failed = RK_NONE;
    return RK_OK;
}

rk_status rk_plan_backward(rk_plan *plan, const rk_tensor *const *grad_outputs,
                           rk_tensor *const *grad_inputs, bool accumulate, double scale) {
    RK_TRY(rk_plan_reserve(plan));
    for (int i = 0; i < plan->program->output_count; i++) {
        const int port = plan->grad_outputs[i];
        RK_TRY(check_grad_output(grad_outputs[i], &plan->values[port].tensor));
        RK_TRY(bind_operand(plan, port, grad_outputs[i]));
    }
    for (int i = 0; i < plan->program->input_count; i++)
        if (plan->grad_inputs[i] != RK_NONE)
            RK_TRY(bind_result(plan, plan->grad_inputs[i], grad_inputs[i]));
    RK_TRY(provide_grad_params(plan, accumulate));
    return rk_plan_run(plan, &(rk_run){true, NULL, accumulate, scale});
}
