/* MT19937 (Matsumoto and Nishimura, 1998), and the door to the random kernel. */
#include "ops/random.h"

#include "base/heap.h"

#include <math.h>

enum { WORDS = RK_TWISTER_WORDS, LAG = 397 };

void rk_generator_seed(rk_generator *generator, uint64_t seed) {
    *generator = (rk_generator){.seed = seed, .state = {(uint32_t)seed}, .used = WORDS};
    for (uint32_t i = 1, *state = generator->state; i < WORDS; i++)
        state[i] = 1812433253U * (state[i - 1] ^ state[i - 1] >> 30) + i;
}

rk_status rk_generator_new(rk_generator **generator, uint64_t seed) {
    RK_REFUSE_NULL(generator);
    RK_TRY(RK_NEW(generator, 1));
    rk_generator_seed(*generator, seed);
    return RK_OK;
}

void rk_generator_free(rk_generator *generator) {
    free(generator);
}

static uint32_t twisted(uint32_t word, uint32_t next, uint32_t lagged) {
    const uint32_t joined = (word & 0x80000000U) | (next & 0x7fffffffU);
    return lagged ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0dfU);
}

/* In three parts, so that no index wraps and the loops vectorise. */
static void twist(uint32_t *state) {
    for (int i = 0; i < WORDS - LAG; i++)
        state[i] = twisted(state[i], state[i + 1], state[i + LAG]);
    for (int i = WORDS - LAG; i < WORDS - 1; i++)
        state[i] = twisted(state[i], state[i + 1], state[i + LAG - WORDS]);
    state[WORDS - 1] = twisted(state[WORDS - 1], state[0], state[LAG - 1]);
}

static uint32_t tempered(uint32_t word) {
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680U;
    word ^= word << 15 & 0xefc60000U;
    return word ^ word >> 18;
}

void rk_generator_draw(rk_generator *generator, uint32_t *words, int64_t count) {
    for (int64_t done = 0; done < count;) {
        if (generator->used == WORDS) {
            twist(generator->state);
            generator->used = 0;
        }
        const int run = (int)rk_min(count - done, WORDS - generator->used);
        const uint32_t *state = generator->state + generator->used;
        for (int i = 0; i < run; i++) words[done + i] = tempered(state[i]);
        generator->used += run;
        done += run;
    }
}

/* Draws again while the word lies in the last, incomplete run of `count` values. */
uint64_t rk_generator_below(rk_generator *generator, uint64_t count) {
    const bool wide = count - 1 > UINT32_MAX;
    for (;;) {
        uint32_t words[2] = {0};
        rk_generator_draw(generator, words, wide ? 2 : 1);
        const uint64_t word = (uint64_t)words[1] << 32 | words[0], value = word % count;
        if (word - value <= (wide ? UINT64_MAX : UINT32_MAX) - (count - 1)) return value;
    }
}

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
