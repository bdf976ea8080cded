#include "ops/random.h"

#include "base/heap.h"
#include "ops/arrange.h"
#include "ops/index.h"
#include "ops/launch.h"
#include "ops/map.h"
#include "ops/reduce.h"

#include <inttypes.h>
#include <math.h>

enum { WORDS = RK_TWISTER_WORDS };

typedef struct saved_state {
    uint64_t seed;
    int32_t left, seeded; /* `left` is one more than the words that remain */
    uint64_t used, state[WORDS];
    double normal_angle, normal_tail, normal_radius;
    int32_t normal_pending, padding;
} saved_state;

rk_status rk_generator_save(rk_tensor *bytes, const rk_generator *generator) {
    saved_state saved = {
        .seed = generator->seed,
        .left = WORDS + 1 - generator->used,
        .seeded = 1,
        .used = (uint64_t)generator->used,
        .normal_angle = generator->normal_angle,
        .normal_tail = generator->normal_tail,
        .normal_radius = sqrt(-2 * log(1 - generator->normal_tail)),
        .normal_pending = generator->normal_pending,
    };
    for (int i = 0; i < WORDS; i++) saved.state[i] = generator->state[i];
    RK_TRY(rk_tensor_resize(bytes, RK_SHAPE(sizeof saved)));
    return rk_tensor_write(bytes, &saved, RK_BYTE, sizeof saved);
}

rk_status rk_generator_restore(rk_generator *generator, const rk_tensor *bytes) {
    saved_state saved;
    if (bytes->dtype != RK_BYTE || rk_count(bytes) != sizeof saved)
        return rk_fail(RK_ERROR_SHAPE, "a generator's state is %zu Byte elements, not %s %s ones",
                       sizeof saved, RK_SIZES(bytes), rk_dtype_name(bytes->dtype));
    RK_TRY(rk_tensor_read(bytes, &saved, RK_BYTE, sizeof saved));
    if (saved.seeded != 1 || saved.left < 1 || saved.left > WORDS)
        return rk_fail(RK_ERROR_ARGUMENT, "these bytes are not a generator's state");
    *generator = (rk_generator){
        .seed = saved.seed,
        .used = WORDS + 1 - saved.left,
        .normal_pending = saved.normal_pending != 0,
        .normal_angle = saved.normal_angle,
        .normal_tail = saved.normal_tail,
    };
    for (int i = 0; i < WORDS; i++) generator->state[i] = (uint32_t)saved.state[i];
    return RK_OK;
}

static rk_status require(bool holds, const char *rule, double value) {
    return holds ? RK_OK : rk_fail(RK_ERROR_ARGUMENT, "%s, but is %g", rule, value);
}

static rk_status check_parameters(const rk_random_args *args) {
    const double a = args->a, b = args->b;
    switch (args->distribution) {
    case RK_NORMAL:
    case RK_LOG_NORMAL: return require(b >= 0, "the standard deviation must not be negative", b);
    case RK_BERNOULLI: return require(a >= 0 && a <= 1, "the probability must lie in [0, 1]", a);
    case RK_GEOMETRIC: return require(a > 0 && a < 1, "the probability must lie in (0, 1)", a);
    case RK_INTEGERS: return require(b >= 1, "the number of values must be at least 1", b);
    case RK_EXPONENTIAL: return require(a > 0, "the rate must be positive", a);
    default: return RK_OK;
    }
}

/* The largest number below `limit` that has so many significant bits. */
static double largest_below(double limit, int digits) {
    int exponent;
    const double fraction = frexp(nextafter(limit, -INFINITY), &exponent);
    return ldexp(floor(ldexp(fraction, digits)), exponent - digits);
}

rk_status rk_sample(rk_tensor *tensor, const rk_random_args *args) {
    RK_TRY(check_parameters(args));
    const rk_dtype type = rk_compute_type(tensor->dtype) == RK_FLOAT ? RK_FLOAT : RK_DOUBLE;
    RK_TRY(rk_launch(rk_kernel_random, &(rk_task){.type = type, .out = {tensor}, .args = args}));
    if (args->distribution != RK_UNIFORM || !rk_dtype_is_storage_only(tensor->dtype)) return RK_OK;
    /* Rounding to a narrow type can reach the end of the range, which is no part of it. */
    const double top = largest_below(args->b, rk_dtypes[tensor->dtype].digits);
    return top < args->a ? RK_OK : rk_map(tensor, RK_EXPR(cmin, .x = tensor, .number = top));
}

rk_status rk_uniform(rk_tensor *tensor, rk_generator *generator, double low, double high) {
    RK_REFUSE_NULL(tensor, generator);
    return rk_sample(tensor, &(rk_random_args){RK_UNIFORM, low, high, generator});
}

rk_status rk_normal(rk_tensor *tensor, rk_generator *generator, double mean, double deviation) {
    RK_REFUSE_NULL(tensor, generator);
    return rk_sample(tensor, &(rk_random_args){RK_NORMAL, mean, deviation, generator});
}

/* ---- Sampling ---- */

static uint32_t next_word(rk_generator *generator) {
    uint32_t word = 0;
    rk_generator_draw(generator, &word, 1);
    return word;
}

static double next_fraction(rk_generator *generator) {
    return next_word(generator) * 0x1p-32;
}

static void swap(int64_t *order, int64_t i, int64_t j) {
    const int64_t taken = order[j];
    order[j] = order[i];
    order[i] = taken;
}

rk_status rk_permutation(rk_tensor *result, rk_generator *generator, int64_t count) {
    if (count < 0 || count > UINT32_MAX)
        return rk_fail(RK_ERROR_ARGUMENT, "the count must be 0 to %u, not %" PRId64, UINT32_MAX,
                       count);
    RK_SCRATCH rk_tensor shuffled = rk_empty(rk_cpu(), RK_LONG);
    RK_TRY(rk_arange(&shuffled, 1, 1, count));
    int64_t *order = rk_data(&shuffled);
    for (; count > RK_MODULO_LIMIT; count--, order++)
        swap(order, 0, (int64_t)rk_generator_below(generator, (uint64_t)count));
    enum { BATCH = 256 };
    uint32_t words[BATCH];
    for (int64_t i = 0; i < count - 1; i++) {
        if (i % BATCH == 0) rk_generator_draw(generator, words, rk_min(BATCH, count - 1 - i));
        swap(order, i, i + words[i % BATCH] % (uint32_t)(count - i));
    }
    return rk_assign(result, &shuffled);
}

/* Fails unless every element lies in [0, most]. */
static rk_status check_weights(const rk_tensor *weights, double most) {
    double low = 0, high = 0;
    RK_TRY(rk_reduce_all(&low, RK_FOLD_MIN, RK_EXPR(copy, .x = weights)));
    RK_TRY(rk_reduce_all(&high, RK_FOLD_MAX, RK_EXPR(copy, .x = weights)));
    if (low >= 0 && high <= most) return RK_OK;
    return rk_fail(RK_ERROR_ARGUMENT, "a probability must be %s, but one is %g",
                   most == 1 ? "in [0, 1]" : "finite and not negative", low >= 0 ? high : low);
}

rk_status rk_bernoulli_each(rk_tensor *result, rk_generator *generator,
                            const rk_tensor *probabilities) {
    if (result->ndim == 0 && probabilities->ndim == 0) return RK_OK;
    RK_SCRATCH rk_tensor drawn = rk_empty(rk_device_of(result), RK_DOUBLE), moved = drawn,
                         limits = drawn;
    RK_TRY(rk_convert(&moved, probabilities));
    RK_TRY(rk_conform(&limits, &moved, &result->shape));
    RK_TRY(check_weights(&moved, 1));
    RK_TRY(rk_tensor_resize(&drawn, &result->shape));
    RK_TRY(rk_uniform(&drawn, generator, 0, 1));
    return rk_map(result, RK_EXPR(lt, .x = &drawn, .u = &limits));
}

/* Weights in the leaves of a binary tree whose every node holds the sum of its two children, so
 * that a draw and a removal each take logarithmic time, and rounding errors do not pile up. */
typedef struct sum_tree {
    double *node; /* the root is node 1, and the children of node i are 2i and 2i + 1 */
    int64_t leaves;
} sum_tree;

static void fill_tree(const sum_tree *tree, const double *weights, int64_t count) {
    double *node = tree->node;
    for (int64_t i = 0; i < tree->leaves; i++) node[tree->leaves + i] = i < count ? weights[i] : 0;
    for (int64_t i = tree->leaves - 1; i > 0; i--) node[i] = node[2 * i] + node[2 * i + 1];
}

/* The first class of some weight at which the running sum reaches `fraction` of the whole. */
static int64_t draw_from_tree(const sum_tree *tree, double fraction, bool replacement) {
    double *node = tree->node, rest = fraction * node[1];
    int64_t leaf = 1;
    while (leaf < tree->leaves) {
        const double left = node[2 * leaf];
        const bool right = node[2 * leaf + 1] > 0 && (rest > left || left == 0);
        rest -= right ? left : 0;
        leaf = 2 * leaf + right;
    }
    if (!replacement) {
        node[leaf] = 0;
        for (int64_t i = leaf / 2; i > 0; i /= 2) node[i] = node[2 * i] + node[2 * i + 1];
    }
    return leaf - tree->leaves + 1;
}

/* Makes `host`, an empty Double tensor on the CPU, a contiguous form of valid weights. */
static rk_status fetch_weights(rk_tensor *host, const rk_tensor *weights) {
    if (weights->ndim < 1 || weights->ndim > 2)
        return rk_fail(RK_ERROR_SHAPE, "the probabilities must be a vector or a matrix, not %s",
                       RK_SIZES(weights));
    RK_TRY(rk_contiguous(host, weights));
    return check_weights(host, 0x1p960); /* below which no sum overflows */
}

rk_status rk_multinomial(rk_tensor *result, rk_generator *generator, const rk_tensor *weights,
                         int64_t count, bool replacement) {
    if (count < 1)
        return rk_fail(RK_ERROR_ARGUMENT, "the number of samples must be positive, not %" PRId64,
                       count);
    RK_SCRATCH rk_tensor host = rk_empty(rk_cpu(), RK_DOUBLE), drawn = rk_empty(rk_cpu(), RK_LONG);
    RK_TRY(fetch_weights(&host, weights));
    const int last = host.ndim - 1;
    const int64_t classes = host.size[last], rows = rk_count(&host) / classes;
    double possible = 0;
    RK_TRY(rk_reduce_dim(&drawn, RK_FOLD_SUM, RK_EXPR(sign, .x = &host), last));
    RK_TRY(rk_reduce_all(&possible, RK_FOLD_MIN, RK_EXPR(copy, .x = &drawn)));
    if (possible < (double)(replacement ? 1 : count))
        return rk_fail(RK_ERROR_ARGUMENT,
                       "cannot draw %" PRId64 " samples%s from a distribution in which %.0f "
                       "classes have a probability above 0",
                       count, replacement ? "" : " without replacement", possible);
    RK_TRY(rk_tensor_resize(&drawn, last ? RK_SHAPE(rows, count) : RK_SHAPE(count)));

    int64_t leaves = 1;
    while (leaves < classes) leaves *= 2;
    RK_AUTO_FREE double *nodes = NULL;
    RK_TRY(RK_NEW(&nodes, 2 * leaves));
    const sum_tree tree = {nodes, leaves};
    int64_t *next = drawn.storage->data;
    for (int64_t row = 0; row < rows; row++) {
        fill_tree(&tree, (const double *)rk_data(&host) + row * classes, classes);
        for (int64_t i = 0; i < count; i++)
            *next++ = draw_from_tree(&tree, next_fraction(generator), replacement);
    }
    return rk_assign(result, &drawn);
}

/* Builds the alias table: each class whose share is under 1 is filled up from one whose share is
 * not. The two kinds are kept in stacks at the two ends of `waiting`. */
static void pair_classes(int64_t *alias, double *share, int64_t *waiting, int64_t count) {
    int64_t *under = waiting, *over = waiting + count;
    for (int64_t i = 0; i < count; i++) *(share[i] < 1 ? under++ : --over) = i;
    while (under > waiting && over < waiting + count) {
        const int64_t taker = *--under, giver = *over;
        alias[taker] = giver + 1;
        share[giver] -= 1 - share[taker];
        if (share[giver] < 1) *under++ = *over++;
    }
}

rk_status rk_alias_setup(rk_tensor *alias, rk_tensor *keep, const rk_tensor *weights) {
    RK_TRY(rk_check_ndim(weights, 1, "the probabilities"));
    RK_SCRATCH rk_tensor host = rk_empty(rk_cpu(), RK_DOUBLE), shares = host,
                         others = rk_empty(rk_cpu(), RK_LONG);
    RK_TRY(fetch_weights(&host, weights));
    const int64_t count = host.size[0];
    double total = 0;
    RK_TRY(rk_sum(&total, &host));
    if (total == 0) return rk_fail(RK_ERROR_ARGUMENT, "every probability is 0");
    RK_TRY(rk_map(&shares, RK_EXPR(cdiv, .x = &host, .number = total / (double)count)));
    RK_TRY(rk_arange(&others, 1, 1, count));
    RK_AUTO_FREE int64_t *waiting = NULL;
    RK_TRY(RK_NEW(&waiting, count));
    pair_classes(rk_data(&others), rk_data(&shares), waiting, count);
    RK_TRY(rk_assign(alias, &others));
    return rk_assign(keep, &shares);
}

rk_status rk_alias_draw(rk_tensor *result, rk_generator *generator, const rk_tensor *alias,
                        const rk_tensor *keep) {
    if (alias->ndim != 1 || !rk_shape_equal(&alias->shape, &keep->shape))
        return rk_fail(RK_ERROR_SHAPE, "the state must be two vectors of one size, not %s and %s",
                       RK_SIZES(alias), RK_SIZES(keep));
    if (result->ndim == 0) return RK_OK;
    RK_SCRATCH rk_tensor drawn = rk_empty(rk_device_of(keep), RK_DOUBLE),
                         limits = rk_empty_like(keep), picked = rk_empty_like(alias),
                         others = picked, kept = picked;
    RK_TRY(rk_tensor_resize(&drawn, RK_SHAPE(rk_count(result), 2)));
    RK_TRY(rk_uniform(&drawn, generator, 0, 1));
    const rk_tensor first = rk_selected(&drawn, 1, 0), second = rk_selected(&drawn, 1, 1);
    RK_TRY(rk_map(&picked, RK_EXPR(scale, .x = &first, .a = (double)alias->size[0])));
    RK_TRY(rk_map(&picked, RK_EXPR(shift, .x = &picked, .a = 1)));
    RK_TRY(rk_gather(&limits, keep, 0, &picked));
    RK_TRY(rk_gather(&others, alias, 0, &picked));
    RK_TRY(rk_map(&kept, RK_EXPR(lt, .x = &second, .u = &limits, .in_double = true)));
    RK_TRY(rk_map(&picked, RK_EXPR(where, .x = &kept, .u = &picked, .v = &others)));
    return rk_copy(result, &picked);
}
