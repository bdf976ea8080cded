/* The gather and scatter kernels. */
#include "cpu/variant.h"
#include "device/loop.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <string.h>

/* The loop's operands: the side that runs in step with the index, and the one it addresses. */
enum { PLAIN, INDEX, ADDRESSED };

typedef enum movement { GATHER, SCATTER, SCATTER_ADD } movement;

typedef struct job {
    movement how;
    rk_dtype dtype;
    rk_loop loop;
    char *plain, *addressed;
    const int64_t *index;
    int64_t step; /* between the positions of the addressed side */
} job;

static rk_status check_positions(const rk_tensor *index, int64_t limit) {
    unsigned repeated = 0;
    for (int d = 0; d < index->ndim; d++) repeated |= (unsigned)(index->stride[d] == 0) << d;
    rk_loop loop;
    rk_loop_plan(&loop, (rk_operands){index}, repeated, false);
    rk_cursor at;
    rk_cursor_start(&at, &loop, 0, loop.count);
    while (rk_cursor_next(&at, INT64_MAX)) {
        const int64_t *positions = (const int64_t *)rk_data(index) + at.offset[0];
        const int64_t step = loop.axis[0].stride[0];
        int64_t signs = 0;
        for (int64_t i = 0; i < at.length; i++)
            signs |= (positions[i * step] - 1) | (limit - positions[i * step]);
        for (int64_t i = 0; signs < 0 && i < at.length; i++) {
            const int64_t position = positions[i * step];
            if (position < 1 || position > limit)
                return rk_fail(RK_ERROR_RANGE, "index %" PRId64 " is out of range 1 to %" PRId64,
                               position, limit);
        }
    }
    return RK_OK;
}

RK_INLINE void add_element(rk_dtype dtype, void *to, const void *from) {
#define ADD(tag, type)                                                                             \
    case tag: *(type *)to = (type)(*(type *)to + *(const type *)from); break;
    switch (dtype) {
        RK_EACH_INTEGER_TYPE(ADD)
        RK_EACH_REAL_TYPE(ADD)
    default: rk_element_store(to, dtype, rk_element_load(to, dtype) + rk_element_load(from, dtype));
    }
}

RK_INLINE void move_run(const job *work, const rk_cursor *at, rk_dtype dtype) {
    const int64_t size = rk_dtype_size(dtype), *stride = work->loop.axis[0].stride;
    const int64_t plain_step = stride[PLAIN] * size, addressed_step = stride[ADDRESSED] * size;
    const int64_t index_step = stride[INDEX], jump = work->step * size, length = at->length;
    const int64_t *index = work->index + at->offset[INDEX];
    const movement how = work->how;
    char *plain = work->plain + at->offset[PLAIN] * size;
    char *addressed = work->addressed + at->offset[ADDRESSED] * size;
    if (index_step == 0 && plain_step == size && addressed_step == size) {
        char *slice = addressed + (*index - 1) * jump;
        if (how == GATHER)
            memcpy(plain, slice, (size_t)(length * size));
        else if (how == SCATTER)
            memcpy(slice, plain, (size_t)(length * size));
        else
            for (int64_t i = 0; i < length; i++)
                add_element(dtype, slice + i * size, plain + i * size);
        return;
    }
    for (int64_t i = 0; i < length; i++, plain += plain_step) {
        char *found = addressed + i * addressed_step + (index[i * index_step] - 1) * jump;
        if (how == GATHER)
            memcpy(plain, found, (size_t)size);
        else if (how == SCATTER)
            memcpy(found, plain, (size_t)size);
        else
            add_element(dtype, found, plain);
    }
}

static void move_range(const void *context, int64_t begin, int64_t end) {
    const job *work = context;
    rk_cursor at;
    rk_cursor_start(&at, &work->loop, begin, end);
#define MOVE(tag, type)                                                                            \
    case tag:                                                                                      \
        if (rk_compute_type(tag) == ELEMENT_TYPE) move_run(work, &at, tag);                        \
        break;
    while (rk_cursor_next(&at, INT64_MAX)) {
        switch (work->dtype) {
            RK_EACH_INTEGER_TYPE(MOVE)
            RK_EACH_REAL_TYPE(MOVE)
            MOVE(RK_HALF, uint16_t)
        }
    }
}

static void plan(job *work, movement how, const rk_tensor *plain, const rk_tensor *index,
                 const rk_tensor *addressed, int dim) {
    work->how = how;
    work->dtype = plain->dtype;
    work->plain = rk_data(plain);
    work->addressed = rk_data(addressed);
    work->index = rk_data(index);
    work->step = addressed->stride[dim];
    rk_tensor first_slice = *addressed;
    first_slice.stride[dim] = 0;
    rk_loop_plan(&work->loop, (rk_operands){plain, index, &first_slice}, 0, false);
}

static rk_status gather(const rk_task *task) {
    const int dim = ((const rk_index_args *)task->args)->dim;
    RK_TRY(check_positions(task->in[1], task->in[0]->size[dim]));
    job work;
    plan(&work, GATHER, task->out[0], task->in[1], task->in[0], dim);
    rk_parallel_for(work.loop.count, 1, move_range, &work);
    return RK_OK;
}

/* A position may come twice, so threads share out another dimension than that of the positions. */
typedef struct scattering {
    const rk_task *task;
    int shared;
} scattering;

static void scatter_slices(const void *context, int64_t begin, int64_t end) {
    const scattering *whole = context;
    const rk_task *task = whole->task;
    const rk_index_args *args = task->args;
    rk_tensor part[] = {
        [PLAIN] = *task->in[0], [INDEX] = *task->in[1], [ADDRESSED] = *task->out[0]};
    for (int k = 0; k < RK_LENGTH(part) && whole->shared != args->dim; k++)
        part[k] = rk_narrowed(&part[k], whole->shared, begin, end - begin);
    job work;
    plan(&work, args->accumulate ? SCATTER_ADD : SCATTER, &part[PLAIN], &part[INDEX],
         &part[ADDRESSED], args->dim);
    move_range(&work, 0, work.loop.count);
}

static rk_status scatter(const rk_task *task) {
    enum { FEWEST_SHARED = 64 }; /* so that threads seldom write to one cache line */
    const int dim = ((const rk_index_args *)task->args)->dim;
    const rk_tensor *index = task->in[1];
    RK_TRY(check_positions(index, task->out[0]->size[dim]));
    scattering whole = {task, dim};
    for (int d = index->ndim - 1; d >= 0; d--)
        if (d != dim && index->size[d] >= FEWEST_SHARED) whole.shared = d;
    const int64_t count = whole.shared == dim ? 1 : index->size[whole.shared];
    rk_parallel_for(count, rk_count(index) / count, scatter_slices, &whole);
    return RK_OK;
}

RK_CPU_KERNEL(gather)
RK_CPU_KERNEL(scatter)
