/* Running a pass from a recording. A recording holds addresses and numbers, so each is filed under
 * a key of all that the pass reads outside its plan. A key runs as usual the first time, which lets
 * the layers size their buffers and the libraries choose their algorithms, and is recorded the
 * second time. */
#include "plan/passes.h"

#include <string.h>

/* After so many failures or evictions without a replay between, recording is given up. */
enum { MOST_WASTED = 8 };

typedef void visitor(void *context, const rk_tensor *tensor, bool is_written);

static void visit_port(const rk_plan *plan, int port, bool is_written, visitor *visit,
                       void *context) {
    if (port != RK_NONE) visit(context, &plan->values[port].tensor, is_written);
}

static void each_outside(const rk_plan *plan, bool backward, visitor *visit, void *context) {
    for (int i = 0; i < plan->program->input_count; i++) {
        visit_port(plan, i, false, visit, context);
        if (backward) visit_port(plan, plan->grad_inputs[i], true, visit, context);
    }
    for (int i = 0; i < plan->program->output_count; i++)
        visit_port(plan, backward ? plan->grad_outputs[i] : plan->outputs[i], !backward, visit,
                   context);
    for (int k = 0; k < plan->program->operation_count; k++) {
        const rk_call *call = &plan->program->operations[k].call;
        RK_EACH_SLOT(i, call->layer->params) {
            if (call->param[i]) visit(context, call->param[i], false);
            if (backward && call->grad_param[i]) visit(context, call->grad_param[i], true);
        }
        RK_EACH_SLOT(i, call->layer->buffers) {
            if (call->buffer[i]) visit(context, call->buffer[i], true);
        }
    }
}

static void mix_tensor(void *context, const rk_tensor *tensor, bool is_written) {
    (void)is_written;
    uint64_t *key = context;
    rk_stamp_mix(key, (uintptr_t)rk_data(tensor));
    rk_stamp_mix(key, tensor->storage ? tensor->storage->size - tensor->offset : 0);
    for (int d = 0; d < tensor->ndim; d++) {
        rk_stamp_mix(key, tensor->size[d]);
        rk_stamp_mix(key, tensor->stride[d]);
    }
}

static void touch_tensor(void *context, const rk_tensor *tensor, bool is_written) {
    (void)context;
    if (is_written && tensor->storage) rk_storage_touch(tensor->storage);
}

static uint64_t key_of(const rk_plan *plan, const rk_recorder *recorder, const rk_run *run) {
    uint64_t key = recorder->stamp(plan->device), scale = 0;
    memcpy(&scale, &run->scale, sizeof scale);
    rk_stamp_mix(&key, scale);
    rk_stamp_mix(&key, run->accumulate);
    rk_stamp_mix(&key, (uintptr_t)plan->bound);
    each_outside(plan, run->backward, mix_tensor, &key);
    return key;
}

/* What a step does on the host would be done once, while recording, and never again. */
static bool stays_on_device(const rk_plan *plan) {
    for (int v = 0; v < plan->value_count; v++)
        if (rk_device_of(&plan->values[v].tensor) != plan->device) return false;
    return true;
}

static int find(const rk_replays *replays, uint64_t key) {
    for (int i = 0; i < RK_RECORDINGS_KEPT; i++)
        if (replays->entries[i].key == key) return i;
    return RK_NONE;
}

static void bring_forward(rk_replays *replays, int found) {
    const rk_replay entry = replays->entries[found];
    memmove(replays->entries + 1, replays->entries, (size_t)found * sizeof entry);
    replays->entries[0] = entry;
}

/* Runs a pass as usual and notes its key. The key is taken afterwards, when the layers have sized
 * their buffers, so that nothing is resized while the pass is recorded. */
static rk_status warm_up(rk_plan *plan, const rk_recorder *recorder, const rk_run *run) {
    rk_replays *replays = &plan->replays[run->backward];
    RK_TRY(rk_plan_run_steps(plan, run));
    const uint64_t key = key_of(plan, recorder, run);
    if (find(replays, key) != RK_NONE) return RK_OK;
    bring_forward(replays, RK_RECORDINGS_KEPT - 1);
    if (replays->entries[0].recording) {
        recorder->release(replays->entries[0].recording);
        replays->wasted++;
    }
    replays->entries[0] = (rk_replay){key};
    return RK_OK;
}

static void record(rk_plan *plan, const rk_recorder *recorder, const rk_run *run) {
    rk_replays *replays = &plan->replays[run->backward];
    if (!stays_on_device(plan) || recorder->begin(plan->device) != RK_OK ||
        recorder->end(plan->device, rk_plan_run_steps(plan, run) == RK_OK,
                      &replays->entries[0].recording) != RK_OK)
        replays->wasted++;
    plan->program->failed = RK_NONE;
}

rk_status rk_plan_run(rk_plan *plan, const rk_run *run) {
    const rk_recorder *recorder = plan->device->recorder;
    rk_replays *replays = &plan->replays[run->backward];
    if (!recorder || replays->wasted >= MOST_WASTED) return rk_plan_run_steps(plan, run);
    const int found = find(replays, key_of(plan, recorder, run));
    if (found == RK_NONE) return warm_up(plan, recorder, run);
    bring_forward(replays, found);
    if (replays->entries[0].recording)
        replays->wasted = 0;
    else
        record(plan, recorder, run);
    if (!replays->entries[0].recording) return rk_plan_run_steps(plan, run);
    each_outside(plan, run->backward, touch_tensor, NULL);
    plan->program->replays++;
    return recorder->replay(replays->entries[0].recording);
}

void rk_plan_drop_recordings(rk_plan *plan) {
    for (int pass = 0; pass < RK_LENGTH(plan->replays); pass++)
        for (int i = 0; i < RK_RECORDINGS_KEPT; i++) {
            rk_recording *recording = plan->replays[pass].entries[i].recording;
            if (recording) plan->device->recorder->release(recording);
        }
}
