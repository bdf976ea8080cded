/* Rotary position embedding (Su et al., 2021): pairs of a head's features are rotated by their
 * position times a frequency, so that a score depends on the distance between query and key. */
#ifndef RK_NN_ATTENTION_ROTARY_H
#define RK_NN_ATTENTION_ROTARY_H

#include "tensor/view.h"

typedef struct rk_rotary {
    const rk_tensor *frequencies; /* of each pair; any type. Features past the pairs stay as is. */
    bool interleaved;             /* a pair is two neighbours, and not one of each half */
    double gain;                  /* multiplies the rotated features */

    /* Dynamic NTK scaling, unless `stretch` is 0: the base grows once there are more keys. */
    double stretch;
    int64_t stretch_after;

    int64_t keys;
    const rk_tensor *key_mask; /* optional: keys x batch of 0 and 1. Only a 1 takes a position. */
} rk_rotary;

/* Rotates in place `query` and `key`, which are the last steps of their sequences: contiguous, of
 * time x batch x (heads * head_size). A `sign` of -1 rotates back, as their gradients need. */
rk_status rk_rotate(rk_tensor *query, rk_tensor *key, int64_t head_size, const rk_rotary *rotary,
                    double sign);

#endif
