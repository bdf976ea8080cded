/* The work goes tile by tile, each some queries of some heads against all the keys that they see.
 * Only one tile's scores exist at a time, and backward computes them again, so memory grows with
 * the length and not with its square. */
#include "attention/heads.h"

#include "device/device.h"
#include "kernel/kernels.h"
#include "ops/launch.h"

#include <rekindle/arithmetic.h>

#include <math.h>

/* A CPU's tile stays in the caches of its threads. A GPU's is large enough to fill it. */
enum { HOST_QUERIES = 64, HOST_SCORES_EACH = 1 << 15, GPU_QUERIES = 512, GPU_SCORES = 1 << 25 };
enum { FEWEST_UNEVEN_HEADS = 4, SCORE_COST = 32 };

/* `head` counts through those of all the sequences, and stops at `end`. */
typedef struct tile {
    const rk_attention *whole;
    int64_t end;
    int64_t head, heads, query, queries, keys;
    int64_t seen; /* by its first query */
} tile;

static int64_t head_size(const rk_attention *attention) {
    return attention->operand[RK_QUERY]->size[2] / attention->heads;
}

static double temperature(const rk_attention *attention) {
    return 1 / sqrt((double)head_size(attention));
}

/* Goes on from a tile that starts out as {attention, end, first head}. */
static bool next_tile(tile *t) {
    const rk_tensor *q = t->whole->operand[RK_QUERY];
    const int64_t queries = q->size[0], keys = t->whole->operand[RK_KEY]->size[0];
    const bool host = rk_device_of(q)->is_host;
    const int64_t most = rk_min(queries, host ? HOST_QUERIES : GPU_QUERIES);
    t->query += t->queries;
    if (t->query == queries || t->heads == 0) {
        const int64_t scores = host ? HOST_SCORES_EACH : GPU_SCORES;
        const int64_t fitting = rk_max(1, scores / rk_max(1, most * keys));
        t->query = 0;
        t->head += t->heads;
        t->heads = rk_min(fitting * (host ? rk_thread_count() : 1), t->end - t->head);
    }
    t->queries = rk_min(most, queries - t->query);
    t->seen = t->whole->causal ? keys - queries + t->query + 1 : keys;
    t->keys = rk_min(keys, t->seen + t->queries - 1);
    return t->heads > 0;
}

/* The tile's heads x positions x features, of a tensor that is laid out like that operand. */
static rk_tensor part_of(const tile *t, const rk_tensor *x, int role) {
    const rk_shape shape = *RK_SHAPE(x->size[0], x->size[1] * t->whole->heads, head_size(t->whole));
    rk_tensor view = rk_reshaped(x, &shape);
    view = rk_transposed(&view, 0, 1);
    view = rk_narrowed(&view, 0, t->head, t->heads);
    return role == RK_QUERY ? rk_narrowed(&view, 1, t->query, t->queries)
                            : rk_narrowed(&view, 1, 0, t->keys);
}

static rk_tensor operand_part(const tile *t, int role) {
    return part_of(t, t->whole->operand[role], role);
}

static rk_tensor turned(rk_tensor x) {
    return rk_transposed(&x, 1, 2);
}

static rk_status weigh(rk_tensor *weights, rk_tensor *scores, const tile *t) {
    const rk_attention *whole = t->whole;
    const rk_tensor q = operand_part(t, RK_QUERY), k = turned(operand_part(t, RK_KEY));
    RK_TRY(rk_matmul(scores, 0, temperature(whole), &q, &k));
    RK_TRY(rk_tensor_resize(weights, &scores->shape));
    const rk_masked_softmax_args args = {t->seen, t->head, whole->heads};
    return rk_launch(rk_kernel_masked_softmax,
                     &(rk_task){q.dtype, {weights}, {scores, whole->mask}, &args});
}

typedef struct pass {
    const rk_attention *attention;
    const rk_tensor *mixed; /* or its gradient */
    const rk_tensor *grad;  /* for each role */
} pass;

/* Threads take whole heads, where there are enough for the shares to be about even. */
static rk_status run_pass(const pass *p, rk_part_fn *body) {
    const rk_tensor *q = p->attention->operand[RK_QUERY], *k = p->attention->operand[RK_KEY];
    const int64_t heads = q->size[1] * p->attention->heads;
    const int64_t least = heads % rk_thread_count() == 0 ? 1 : FEWEST_UNEVEN_HEADS;
    const double scores = (double)q->size[0] * (double)k->size[0];
    return rk_split(rk_device_of(q), heads, least, rk_truncate(scores * SCORE_COST), body, p);
}

static rk_status attend_heads(const void *context, int64_t begin, int64_t end) {
    const pass *p = context;
    RK_SCRATCH rk_tensor scores = rk_empty_like(p->mixed), weights = scores;
    for (tile t = {p->attention, end, begin}; next_tile(&t);) {
        RK_TRY(weigh(&weights, &scores, &t));
        const rk_tensor v = operand_part(&t, RK_VALUE);
        rk_tensor y = part_of(&t, p->mixed, RK_QUERY);
        RK_TRY(rk_matmul(&y, 0, 1, &weights, &v));
    }
    return RK_OK;
}

rk_status rk_attend(rk_tensor *mixed, const rk_attention *attention) {
    return run_pass(&(pass){attention, mixed}, attend_heads);
}

static rk_status grad_scores(rk_tensor *result, const rk_tensor *weights, const rk_tensor *grad) {
    const rk_shape lines = *RK_SHAPE(weights->size[0] * weights->size[1], weights->size[2], 1);
    RK_TRY(rk_tensor_resize(result, &weights->shape));
    const rk_tensor y = rk_reshaped(weights, &lines), dy = rk_reshaped(grad, &lines);
    rk_tensor dx = rk_reshaped(result, &lines);
    return rk_launch(rk_kernel_softmax_grad,
                     &(rk_task){y.dtype, {&dx}, {&y, &dy}, &(rk_softmax_args){.log = false}});
}

static rk_status grad_heads(const void *context, int64_t begin, int64_t end) {
    const pass *p = context;
    RK_SCRATCH rk_tensor scores = rk_empty_like(p->mixed), weights = scores, dscores = scores;
    for (tile t = {p->attention, end, begin}; next_tile(&t);) {
        const rk_tensor q = operand_part(&t, RK_QUERY), k = operand_part(&t, RK_KEY);
        const rk_tensor v = turned(operand_part(&t, RK_VALUE));
        const rk_tensor dy = part_of(&t, p->mixed, RK_QUERY);
        rk_tensor d[RK_ROLES];
        for (int role = 0; role < RK_ROLES; role++) d[role] = part_of(&t, &p->grad[role], role);

        RK_TRY(weigh(&weights, &scores, &t));
        rk_tensor *dweights = &scores;
        RK_TRY(rk_matmul(dweights, 0, 1, &dy, &v));
        RK_TRY(grad_scores(&dscores, &weights, dweights));
        const rk_tensor weights_by_key = turned(weights), dscores_by_key = turned(dscores);
        RK_TRY(rk_matmul(&d[RK_VALUE], 1, 1, &weights_by_key, &dy));
        RK_TRY(rk_matmul(&d[RK_KEY], 1, temperature(p->attention), &dscores_by_key, &q));
        RK_TRY(rk_matmul(&d[RK_QUERY], 0, temperature(p->attention), &dscores, &k));
    }
    return RK_OK;
}

rk_status rk_attend_grad(rk_tensor grad[RK_ROLES], const rk_attention *attention,
                         const rk_tensor *grad_mixed) {
    RK_TRY(rk_fill(&grad[RK_KEY], 0));
    RK_TRY(rk_fill(&grad[RK_VALUE], 0));
    return run_pass(&(pass){attention, grad_mixed, grad}, grad_heads);
}
