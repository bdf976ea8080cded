/* The host's stream of random words. */
#ifndef RK_KERNEL_GENERATOR_H
#define RK_KERNEL_GENERATOR_H

#include <rekindle/random.h>

enum { RK_TWISTER_WORDS = 624 };

struct rk_generator {
    uint64_t seed;
    uint32_t state[RK_TWISTER_WORDS];
    int used; /* words of the state that have been handed out */

    /* Box-Muller makes normal values in pairs. If the second is pending, these are its uniform
     * draws. */
    bool normal_pending;
    double normal_angle, normal_tail;
};

/* The next `count` 32-bit words of the stream. */
void rk_generator_draw(rk_generator *generator, uint32_t *words, int64_t count);

/* Torch7 draws one of `count` integers as the next word modulo `count`, which favours the low ones
 * by up to count / 2^32. We do the same up to this limit, where the bias is 0.4%. */
enum { RK_MODULO_LIMIT = (1 << 24) + 1 };

/* One of 0 to count - 1, all equally likely. */
uint64_t rk_generator_below(rk_generator *generator, uint64_t count);

#endif
