/* Scaled dot-product attention, for each head of each sequence of a batch. */
#ifndef RK_NN_ATTENTION_HEADS_H
#define RK_NN_ATTENTION_HEADS_H

#include "tensor/view.h"

enum { RK_QUERY, RK_KEY, RK_VALUE, RK_ROLES };

/* All tensors are contiguous, and but for the mask they are time x batch x features. The queries
 * stand at the last positions of the keys. */
typedef struct rk_attention {
    const rk_tensor *operand[RK_ROLES];
    const rk_tensor *mask; /* optional: keys x batch, with 0 for a key that no query sees */
    int64_t heads;
    bool causal;
} rk_attention;

/* The results come shaped like the queries, and like each operand. */
rk_status rk_attend(rk_tensor *mixed, const rk_attention *attention);
rk_status rk_attend_grad(rk_tensor grad[RK_ROLES], const rk_attention *attention,
                         const rk_tensor *grad_mixed);

#endif
