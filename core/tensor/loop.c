#include "tensor/loop.h"

typedef struct rk_axis axis;

static bool continues(const axis *inner, const axis *outer) {
    for (int k = 0; k < RK_LOOP_OPERANDS; k++)
        if (outer->stride[k] != inner->stride[k] * inner->size) return false;
    return true;
}

/* Whether `a` should be the outer loop. A stride of 0 says nothing about the layout, so such a
 * dimension keeps its place. */
static bool lies_outside(const axis *a, const axis *b) {
    return b->stride[0] > 0 && a->stride[0] > b->stride[0];
}

static void merge_axes(rk_loop *loop) {
    int last = 0;
    for (int d = 1; d < loop->ndim; d++) {
        if (continues(&loop->axis[last], &loop->axis[d]))
            loop->axis[last].size *= loop->axis[d].size;
        else
            loop->axis[++last] = loop->axis[d];
    }
    loop->ndim = last + 1;
}

void rk_loop_plan(rk_loop *loop, const rk_operands operands, unsigned skipped, bool row_major) {
    const rk_tensor *first = operands[0];
    loop->ndim = 0;
    loop->count = first->ndim > 0;
    loop->axis[0] = (axis){.size = 1, .stride = {1, 1, 1, 1}};
    for (int d = first->ndim - 1; d >= 0; d--) {
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): d < RK_MAX_DIMS
        if (first->size[d] == 1 || (skipped >> d & 1)) continue;
        axis next = {.size = first->size[d]};
        for (int k = 0; k < RK_LOOP_OPERANDS; k++)
            next.stride[k] = operands[k] ? operands[k]->stride[d] : 0;
        int place = loop->ndim++;
        for (; !row_major && place > 0 && lies_outside(&loop->axis[place - 1], &next); place--)
            loop->axis[place] = loop->axis[place - 1];
        loop->axis[place] = next;
        loop->count *= next.size;
    }
    merge_axes(loop);
}

bool rk_overlaps_itself(const rk_tensor *tensor) {
    if (rk_is_contiguous(tensor)) return false;
    rk_loop loop;
    rk_loop_plan(&loop, (rk_operands){tensor}, 0, false);
    int64_t span = 1;
    for (int d = 0; d < loop.ndim; d++) {
        if (loop.axis[d].stride[0] < span) return true;
        span += (loop.axis[d].size - 1) * loop.axis[d].stride[0];
    }
    return false;
}
