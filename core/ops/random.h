/* Saving a generator's state, and drawing random numbers. */
#ifndef RK_OPS_RANDOM_H
#define RK_OPS_RANDOM_H

#include "kernel/generator.h"
#include "kernel/kernels.h"

/* The whole state, as a vector of bytes laid out like Torch7's, so that a saved one loads in both.
 */
rk_status rk_generator_save(rk_tensor *bytes, const rk_generator *generator);
rk_status rk_generator_restore(rk_generator *generator, const rk_tensor *bytes);

/* Checks the parameters and fills a tensor of any element type, in row-major order. */
rk_status rk_sample(rk_tensor *tensor, const rk_random_args *args);

/* ---- Sampling ---- */

/* Random draws that are more than one distribution for every element. For a seed, each gives on the
 * CPU what Torch7 gives. A result may have any element type and device. */

/* Makes `result` the numbers 1 to `count` in a random order. */
rk_status rk_permutation(rk_tensor *result, rk_generator *generator, int64_t count);

/* Sets each element to 1 with its own probability, else to 0. */
rk_status rk_bernoulli_each(rk_tensor *result, rk_generator *generator,
                            const rk_tensor *probabilities);

/* Draws `count` classes for a vector of weights, or for each row of a matrix of them. */
rk_status rk_multinomial(rk_tensor *result, rk_generator *generator, const rk_tensor *weights,
                         int64_t count, bool replacement);

/* The alias method (Walker, 1977): pick a class evenly, and keep it with its probability in `keep`
 * or else take its alias. The setup makes those two vectors; a draw fills `result` as it is. */
rk_status rk_alias_setup(rk_tensor *alias, rk_tensor *keep, const rk_tensor *weights);
rk_status rk_alias_draw(rk_tensor *result, rk_generator *generator, const rk_tensor *alias,
                        const rk_tensor *keep);

#endif
