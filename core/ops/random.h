/* The generator's state, and drawing from any distribution. */
#ifndef RK_OPS_RANDOM_H
#define RK_OPS_RANDOM_H

#include "device/kernels.h"

enum { RK_TWISTER_WORDS = 624 };

struct rk_generator {
    uint64_t seed;
    uint32_t state[RK_TWISTER_WORDS];
    int used; /* words of the state that have been handed out */

    /* Normal values come in pairs. These two uniform draws still owe their second. */
    bool normal_pending;
    double normal_turn, normal_tail;
};

/* The next `count` 32-bit words of the stream. */
void rk_generator_draw(rk_generator *generator, uint32_t *words, int64_t count);

/* Torch7 draws one of `count` whole numbers as the next word modulo `count`, which favours the low
 * ones by up to count / 2^32. Up to this count, where that is 0.4%, we keep its stream. */
enum { RK_MODULO_LIMIT = (1 << 24) + 1 };

/* One of 0 to count - 1, all equally likely. */
uint64_t rk_generator_below(rk_generator *generator, uint64_t count);

/* The whole state, as a vector of bytes laid out like Torch7's, so that a saved one loads in both.
 */
rk_status rk_generator_save(rk_tensor *bytes, const rk_generator *generator);
rk_status rk_generator_restore(rk_generator *generator, const rk_tensor *bytes);

/* Checks the parameters and fills a tensor of any element type, in row-major order. */
rk_status rk_sample(rk_tensor *tensor, const rk_random_args *args);

#endif
