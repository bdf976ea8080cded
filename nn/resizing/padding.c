/* nn.Padding: inserts |pad| slices of one value. `index` counts where from the start if pad is
 * negative, and from the end if it is positive. */
#include "layer/layer.h"
#include "ops/copy.h"

#include <inttypes.h>
#include <stdlib.h>

enum { DIM, PAD, SAMPLE_DIMS, VALUE, INDEX };

typedef struct gap {
    int dim;
    int64_t start, length;
} gap;

static rk_status find_gap(gap *found, const rk_call *call) {
    const rk_shape *input = &call->input->shape;
    const int64_t pad = call->setting[PAD].integer, index = call->setting[INDEX].integer;
    const int64_t sample_dims = call->setting[SAMPLE_DIMS].integer;
    const bool batched = sample_dims > 0 && sample_dims != input->ndim;
    RK_TRY(rk_resolve_dim(&found->dim, input, call->setting[DIM].integer,
                          batched ? input->ndim - 1 : 0));
    const int64_t size = input->size[found->dim];
    if (index > size + 1)
        return rk_fail(RK_ERROR_RANGE, "index %" PRId64 " is out of range for dimension %d of %s",
                       index, found->dim + 1, RK_SIZES(input));
    found->start = pad > 0 ? size + 1 - index : index - 1;
    found->length = llabs(pad);
    return RK_OK;
}

static rk_status infer_shape(const rk_call *call, rk_shape *output) {
    gap at;
    RK_TRY(find_gap(&at, call));
    *output = call->input->shape;
    output->size[at.dim] += at.length;
    return RK_OK;
}

/* Copies the slices on both sides of the gap, in either direction. */
static rk_status copy_around(const gap *at, const rk_tensor *plain, const rk_tensor *padded,
                             bool to_padded) {
    for (int after = 0; after <= 1; after++) {
        const int64_t count = after ? plain->size[at->dim] - at->start : at->start;
        if (count == 0) continue;
        rk_tensor from = rk_narrowed(plain, at->dim, after * at->start, count);
        rk_tensor to = rk_narrowed(padded, at->dim, after * (at->start + at->length), count);
        RK_TRY(to_padded ? rk_copy(&to, &from) : rk_copy(&from, &to));
    }
    return RK_OK;
}

static rk_status padding_output(const rk_call *call) {
    gap at;
    RK_TRY(find_gap(&at, call));
    rk_tensor inserted = rk_narrowed(call->output, at.dim, at.start, at.length);
    if (at.length > 0) RK_TRY(rk_fill(&inserted, call->setting[VALUE].number));
    return copy_around(&at, call->input, call->output, true);
}

static rk_status padding_grad_input(const rk_call *call) {
    gap at;
    RK_TRY(find_gap(&at, call));
    return copy_around(&at, call->grad_input, call->grad_output, false);
}

static const rk_layer padding = {
    .name = "Padding",
    .settings =
        {
            [DIM] = {"dim", RK_SETTING_INTEGER, RK_REQUIRED},
            [PAD] = {"pad", RK_SETTING_INTEGER, RK_REQUIRED},
            [SAMPLE_DIMS] = {"nInputDim", RK_SETTING_NATURAL},
            [VALUE] = {"value", RK_SETTING_NUMBER},
            [INDEX] = {"index", RK_SETTING_POSITIVE, 1},
        },
    .input_types = RK_INPUT_ANY,
    .infer_shape = infer_shape,
    RK_METHODS(padding),
};

RK_REGISTER_LAYERS(&padding)
