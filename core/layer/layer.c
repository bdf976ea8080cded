/* The register of layers, and what their methods share. */
#include "layer/layer.h"

#include "tensor/link.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_LAYERS = 512 };

static const rk_layer *layers[MAX_LAYERS];
static int layer_count;

void rk_layer_register(const rk_layer *layer) {
    if (layer_count < MAX_LAYERS) layers[layer_count++] = layer;
}

rk_status rk_layer_find(const rk_layer **layer, const char *name) {
    for (int i = 0; i < layer_count; i++) {
        if (strcmp(layers[i]->name, name) != 0) continue;
        *layer = layers[i];
        return RK_OK;
    }
    return rk_fail(RK_ERROR_ARGUMENT, "there is no layer named '%s'", name);
}

const rk_layer *rk_layer_at(int index) {
    return index < layer_count ? layers[index] : NULL;
}

rk_status rk_shape_like_input(const rk_call *call, rk_shape *output) {
    *output = call->input->shape;
    return RK_OK;
}

rk_status rk_shape_of_loss(const rk_call *call, rk_shape *output) {
    (void)call;
    *output = *RK_SHAPE(1);
    return RK_OK;
}

rk_status rk_fail_too_large(const rk_call *call) {
    return rk_fail(RK_ERROR_SHAPE, "the output for an input of %s would be too large",
                   RK_SIZES(call->input));
}

rk_status rk_resolve_dim(int *dim, const rk_shape *shape, int64_t given, int64_t sample_dims) {
    const bool batched = sample_dims > 0 && shape->ndim == sample_dims + 1;
    const int64_t index = given < 0 ? shape->ndim + given : given - 1 + batched;
    if (given == 0 || index < 0 || index >= shape->ndim)
        return rk_fail(RK_ERROR_RANGE, "dimension %" PRId64 " is out of range for %s %s", given,
                       batched ? "the samples in" : "the size", RK_SIZES(shape));
    *dim = (int)index;
    return RK_OK;
}

rk_shape rk_shape_around(const rk_shape *shape, int dim) {
    return *RK_SHAPE(rk_shape_product(shape, 0, dim), shape->size[dim],
                     rk_shape_product(shape, dim + 1, shape->ndim));
}

rk_shape rk_shape_without(const rk_shape *shape, int dim) {
    const rk_tensor meta = {.shape = *shape};
    return rk_selected(&meta, dim, 0).shape;
}

rk_shape rk_shape_squeezed(const rk_shape *shape) {
    rk_shape result = {0};
    for (int d = 0; d < shape->ndim; d++)
        if (shape->size[d] > 1) result.size[result.ndim++] = shape->size[d];
    return result;
}

rk_status rk_lend(rk_tensor *result, const rk_tensor *view) {
    RK_TRY(rk_tensor_set(result, view));
    result->on_loan = true;
    rk_tensor_publish(result);
    return RK_OK;
}

rk_status rk_own(rk_tensor *result, const rk_shape *shape) {
    if (result->on_loan || !rk_is_contiguous(result)) rk_tensor_clear(result);
    return rk_tensor_resize(result, shape);
}

rk_status rk_check_saved(const rk_tensor *saved, const rk_shape *shape) {
    if (rk_shape_equal(&saved->shape, shape)) return RK_OK;
    if (saved->ndim == 0) return rk_fail(RK_ERROR_STATE, "backward needs a forward pass first");
    return rk_fail(RK_ERROR_STATE,
                   "backward needs a forward pass on the same input: the last one left a result "
                   "of size %s, and this input gives %s",
                   RK_SIZES(saved), RK_SIZES(shape));
}

rk_status rk_initialize_uniform(const rk_call *call, int param, const rk_shape *shape,
                                int64_t fan_in) {
    const double bound = 1 / sqrt((double)fan_in);
    RK_TRY(rk_tensor_resize(call->param[param], shape));
    return rk_uniform(call->param[param], call->generator, -bound, bound);
}
