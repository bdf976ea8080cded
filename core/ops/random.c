#include "ops/random.h"

#include "ops/launch.h"

#include <math.h>

enum { WORDS = RK_TWISTER_WORDS };

typedef struct saved_state {
    uint64_t seed;
    int32_t left, seeded; /* `left` is one more than the words that remain */
    uint64_t used, state[WORDS];
    double normal_turn, normal_tail, normal_radius;
    int32_t normal_pending, padding;
} saved_state;

rk_status rk_generator_save(rk_tensor *bytes, const rk_generator *generator) {
    saved_state saved = {
        .seed = generator->seed,
        .left = WORDS + 1 - generator->used,
        .seeded = 1,
        .used = (uint64_t)generator->used,
        .normal_turn = generator->normal_turn,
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
        .normal_turn = saved.normal_turn,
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

rk_status rk_sample(rk_tensor *tensor, const rk_random_args *args) {
    RK_TRY(check_parameters(args));
    const rk_dtype type = rk_compute_type(tensor->dtype) == RK_FLOAT ? RK_FLOAT : RK_DOUBLE;
    return rk_launch(rk_kernel_random, &(rk_task){.type = type, .out = {tensor}, .args = args});
}

rk_status rk_uniform(rk_tensor *tensor, rk_generator *generator, double low, double high) {
    RK_REFUSE_NULL(tensor, generator);
    return rk_sample(tensor, &(rk_random_args){RK_UNIFORM, low, high, generator});
}

rk_status rk_normal(rk_tensor *tensor, rk_generator *generator, double mean, double deviation) {
    RK_REFUSE_NULL(tensor, generator);
    return rk_sample(tensor, &(rk_random_args){RK_NORMAL, mean, deviation, generator});
}
