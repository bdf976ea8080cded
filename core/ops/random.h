/* Saving a generator's state, and drawing from any distribution. */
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

#endif
