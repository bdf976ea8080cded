/* Scaled dot-product attention, for each head of each sequence of a batch. */
#ifndef RK_NN_ATTENTION_HEADS_H
#define RK_NN_ATTENTION_HEADS_H

#include "tensor/view.h"

enum { RK_QUERY, RK_KEY, RK_VALUE, RK_ROLES };

/* The operands are contiguous, of time x batch x features. The queries stand at the last positions
 * of the keys. Each head of the keys and values serves a group of neighbouring query heads. */
typedef struct rk_attention {
    const rk_tensor *operand[RK_ROLES];
    int64_t heads, kv_heads;
    double scale;
    bool causal;
    int64_t window; /* if above 0, a causal query sees only so many keys, its own included */

    /* These may be NULL. */
    const rk_tensor *key_mask; /* contiguous keys x batch, with 0 for a key that no query sees */
    const rk_tensor *mask;     /* of any type, with 0 for a key that this query does not see */
    const rk_tensor *bias;     /* added to the scores; both expand to rk_scores_shape */
    const rk_tensor *seed;     /* one Long, which decides the weights that are dropped */
    double dropout;
} rk_attention;

/* batch x heads x queries x keys */
rk_shape rk_scores_shape(const rk_attention *attention);

/* `mixed` is contiguous, with the queries' steps and a value's features for each query head. */
rk_status rk_attend(rk_tensor *mixed, const rk_attention *attention);

/* The gradients come contiguous and shaped like their operands. That of the bias may be NULL. */
rk_status rk_attend_grad(rk_tensor grad[RK_ROLES], rk_tensor *grad_bias,
                         const rk_attention *attention, const rk_tensor *grad_mixed);

#endif
