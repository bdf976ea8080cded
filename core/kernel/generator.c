/* MT19937 (Matsumoto and Nishimura, 1998). */
#include "kernel/generator.h"

#include "base/basics.h"
#include "base/heap.h"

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
