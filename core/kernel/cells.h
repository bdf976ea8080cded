/* One unit of a recurrent layer at one time step, for every device. It is included like scalar.h,
 * and after it. kernels.h explains the operands.
 *
 * An LSTM's gates are input, forget, output and candidate; a GRU's are reset, update and candidate.
 * Unit j of a sequence has its state at `i`, and its gates `units` apart from `g` on. */

typedef struct cell_operands {
    element *gates, *h, *c, *dgates, *dh, *dc;
    const element *bias, *dy, *h_before, *c_before, *step_mask;
    int64_t batch, units, width; /* width: of a sequence's gates */
    rk_cell_stage stage;
} cell_operands;

static inline cell_operands cell_operands_of(const rk_task *task, bool gradient) {
    cell_operands p;
    p.gates = (element *)rk_data(gradient ? task->in[0] : task->out[0]);
    p.h = p.dh = (element *)rk_data(task->out[1]);
    p.dgates = (element *)rk_data(task->out[0]);
    p.dc = (element *)rk_data(task->out[2]);
    p.c = gradient ? (element *)rk_data(task->in[4]) : p.dc;
    p.bias = (const element *)rk_data(task->in[0]);
    p.dy = (const element *)rk_data(task->in[1]);
    p.h_before = (const element *)rk_data(task->in[gradient ? 2 : 1]);
    p.c_before = (const element *)rk_data(task->in[gradient ? 3 : 2]);
    p.step_mask = (const element *)rk_data(task->in[gradient ? 5 : 3]);
    p.batch = task->out[1]->size[0];
    p.units = task->out[1]->size[1];
    p.width = task->out[0]->size[1];
    p.stage = ((const rk_cell_args *)task->args)->stage;
    return p;
}

/* tanh by one exponential. Its absolute error is about one machine epsilon. */
RK_INLINE element fast_tanh(element x) {
    return 2 * sigmoid(2 * x) - 1;
}

RK_INLINE element gate_input(const cell_operands *p, int64_t g, int64_t j, int gate) {
    return p->gates[g + gate * p->units] + p->bias[j + gate * p->units];
}

RK_INLINE void cell_step(rk_cell_stage stage, const cell_operands *p, int64_t row, int64_t j) {
    const int64_t units = p->units, i = row * units + j, g = row * p->width + j;
    if (stage == RK_CELL_LSTM) {
        const element input = sigmoid(gate_input(p, g, j, 0));
        const element forget = sigmoid(gate_input(p, g, j, 1));
        const element output = sigmoid(gate_input(p, g, j, 2));
        const element candidate = fast_tanh(gate_input(p, g, j, 3));
        const element c = forget * p->c_before[i] + input * candidate;
        p->gates[g] = input;
        p->gates[g + units] = forget;
        p->gates[g + 2 * units] = output;
        p->gates[g + 3 * units] = candidate;
        p->c[i] = c;
        p->h[i] = output * fast_tanh(c);
    } else if (stage == RK_CELL_GRU_GATES) {
        const element reset = sigmoid(gate_input(p, g, j, 0));
        p->gates[g] = reset;
        p->gates[g + units] = sigmoid(gate_input(p, g, j, 1));
        p->c[i] = reset * p->h_before[i];
    } else if (stage == RK_CELL_GRU_RESET_AFTER) {
        const element reset = sigmoid(gate_input(p, g, j, 0));
        const element update = sigmoid(gate_input(p, g, j, 1));
        const element c = p->c[i] + p->bias[j + 3 * units];
        const element candidate = fast_tanh(gate_input(p, g, j, 2) + reset * c);
        p->gates[g] = reset;
        p->gates[g + units] = update;
        p->gates[g + 2 * units] = candidate;
        p->c[i] = c;
        p->h[i] = candidate + update * (p->h_before[i] - candidate);
    } else {
        const element candidate = fast_tanh(gate_input(p, g, j, 2));
        p->gates[g + 2 * units] = candidate;
        p->h[i] = candidate + p->gates[g + units] * (p->h_before[i] - candidate);
    }
}

RK_INLINE void cell_step_grad(rk_cell_stage stage, const cell_operands *p, int64_t row, int64_t j) {
    const int64_t units = p->units, i = row * units + j, g = row * p->width + j;
    if (stage == RK_CELL_LSTM) {
        const element input = p->gates[g], forget = p->gates[g + units];
        const element output = p->gates[g + 2 * units], candidate = p->gates[g + 3 * units];
        const element dh = p->dh[i] + p->dy[i], tanh_c = fast_tanh(p->c[i]);
        const element dc = p->dc[i] + dh * output * (1 - tanh_c * tanh_c);
        p->dgates[g] = dc * candidate * input * (1 - input);
        p->dgates[g + units] = dc * p->c_before[i] * forget * (1 - forget);
        p->dgates[g + 2 * units] = dh * tanh_c * output * (1 - output);
        p->dgates[g + 3 * units] = dc * input * (1 - candidate * candidate);
        p->dc[i] = dc * forget;
        p->dh[i] = 0;
    } else if (stage == RK_CELL_GRU_GATES) {
        const element reset = p->gates[g];
        p->dgates[g] = p->dc[i] * p->h_before[i] * reset * (1 - reset);
        p->dh[i] += p->dc[i] * reset;
    } else {
        const element update = p->gates[g + units], candidate = p->gates[g + 2 * units];
        const element dh = p->dh[i] + p->dy[i];
        p->dgates[g + units] = dh * (p->h_before[i] - candidate) * update * (1 - update);
        const element dcandidate = dh * (1 - update) * (1 - candidate * candidate);
        p->dgates[g + 2 * units] = dcandidate;
        p->dh[i] = dh * update;
        if (stage == RK_CELL_GRU_RESET_AFTER) {
            const element reset = p->gates[g];
            p->dgates[g] = dcandidate * p->c[i] * reset * (1 - reset);
            p->dc[i] = dcandidate * reset;
        }
    }
}

RK_INLINE bool takes_step(const cell_operands *p, int64_t row) {
    return !p->step_mask || p->step_mask[row] > 0;
}

/* For a sequence that skips the step: its state is kept (a mask of 0) or reset (below 0). */

RK_INLINE void cell_skip(const cell_operands *p, int64_t row, int64_t j) {
    const int64_t i = row * p->units + j;
    // NOLINTBEGIN(clang-analyzer-core.NullDereference): a task with a mask has both states
    p->h[i] = p->step_mask[row] == 0 ? p->h_before[i] : 0;
    p->c[i] = p->step_mask[row] == 0 ? p->c_before[i] : 0;
    // NOLINTEND(clang-analyzer-core.NullDereference)
}

RK_INLINE void cell_skip_grad(const cell_operands *p, int64_t row, int64_t j) {
    for (int64_t g = j; g < p->width; g += p->units) p->dgates[row * p->width + g] = 0;
    if (p->step_mask[row] != 0) p->dh[row * p->units + j] = p->dc[row * p->units + j] = 0;
    if (p->stage == RK_CELL_GRU_RESET_AFTER) p->dc[row * p->units + j] = 0;
}
