/* Random numbers. On the CPU a seed gives the stream that Torch7 gives for it. */
#ifndef REKINDLE_RANDOM_H
#define REKINDLE_RANDOM_H

#include <rekindle/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A Mersenne Twister. One thread uses it at a time. Other devices draw from their own state. */
typedef struct rk_generator rk_generator;

rk_status rk_generator_new(rk_generator **generator, uint64_t seed);
void rk_generator_free(rk_generator *generator);
void rk_generator_seed(rk_generator *generator, uint64_t seed);

/* Fill a Float or Double tensor, in row-major order. Uniform draws lie in [low, high). */
rk_status rk_uniform(rk_tensor *tensor, rk_generator *generator, double low, double high);
rk_status rk_normal(rk_tensor *tensor, rk_generator *generator, double mean, double deviation);

#ifdef __cplusplus
}
#endif
#endif
