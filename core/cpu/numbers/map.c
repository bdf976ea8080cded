/* The elementwise kernel. */
#include "cpu/numbers/block.h"
#include "device/loop.h"

#include <string.h>

typedef struct job {
    const rk_task *task;
    const rk_loop *loop;
    int64_t longest; /* run */
} job;

static void map_blocks(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    const rk_tensor *result = work->task->out[0];
    const int64_t *stride = work->loop->axis[0].stride;
    const bool direct = result->dtype == ELEMENT_TYPE && stride[0] == 1;
    _Alignas(64) element buffer[BLOCK];
    evaluator e;
    start_evaluator(&e, work->task->args, work->task);
    rk_cursor at;
    rk_cursor_start(&at, work->loop, begin * BLOCK, rk_min(end * BLOCK, work->loop->count));
    while (rk_cursor_next(&at, work->longest)) {
        element *target = direct ? (element *)rk_data(result) + at.offset[0] : buffer;
        const element *values = evaluate(&e, target, at.offset + 1, stride + 1, at.length);
        if (!direct)
            store_block(result, (run){at.offset[0], stride[0], at.length}, values);
        else if (values != target)
            memcpy(target, values, (size_t)at.length * sizeof(element));
    }
}

static void map_loop(const rk_task *task, const rk_loop *loop) {
    rk_parallel_for(rk_ceil_div(loop->count, BLOCK), BLOCK, map_blocks, &(job){task, loop, BLOCK});
}

/* A copy within one type, or a fill with 0, of memory that is dense on both sides. */
static bool moves_bytes(const rk_task *task, const rk_loop *loop) {
    const rk_formula *formula = task->args;
    const rk_tensor *source = task->in[0];
    if (formula->op != rk_op_copy || loop->ndim > 1 || loop->axis[0].stride[0] != 1) return false;
    if (!source) return formula->number == 0 && !signbit(formula->number);
    return source->dtype == task->out[0]->dtype && loop->axis[0].stride[1] == 1;
}

static void move_bytes(const void *context, int64_t begin, int64_t end) {
    const rk_task *task = context;
    const int64_t size = rk_dtype_size(task->out[0]->dtype);
    char *to = (char *)rk_data(task->out[0]) + begin * size;
    const size_t bytes = (size_t)((end - begin) * size);
    if (task->in[0])
        memmove(to, (char *)rk_data(task->in[0]) + begin * size, bytes);
    else
        memset(to, 0, bytes);
}

static rk_status map(const rk_task *task) {
    const bool in_order = rk_overlaps_itself(task->out[0]);
    rk_loop loop, rest;
    rk_loop_plan(&loop, (rk_operands){task->out[0], task->in[0], task->in[1], task->in[2]}, 0,
                 in_order);
    if (in_order) {
        const int64_t longest = loop.axis[0].stride[0] == 0 ? 1 : BLOCK;
        map_blocks(&(job){task, &loop, longest}, 0, rk_ceil_div(loop.count, BLOCK));
    } else if (moves_bytes(task, &loop)) {
        rk_parallel_for(loop.count, 1, move_bytes, task);
    } else {
        if (loop.ndim > 1 && rk_loop_cut_strips(&loop, &rest)) map_loop(task, &rest);
        map_loop(task, &loop);
    }
    return RK_OK;
}

RK_CPU_KERNEL(map)
