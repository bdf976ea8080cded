#include "kernel/op.h"

#include <ctype.h>

const rk_op_info rk_ops[RK_OP_COUNT] = {
#define RK_OP(name, types, operands, value) {#name, RK_TYPES_##types, operands, #value},
#include "kernel/each_op.h"
};

/* For each op, a bit for each one-letter variable that its formula mentions. */
static uint32_t variables[RK_OP_COUNT];

static bool in_name(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

RK_AT_LOAD void find_variables(void) {
    for (int op = 0; op < RK_OP_COUNT; op++) {
        const char *text = rk_ops[op].value;
        for (int i = 0; text[i]; i++)
            if (text[i] >= 'a' && text[i] <= 'z' && !in_name(text[i + 1]) &&
                (i == 0 || !in_name(text[i - 1])))
                variables[op] |= 1U << (text[i] - 'a');
    }
}

bool rk_op_reads(rk_op op, char variable) {
    return variables[op] >> (variable - 'a') & 1;
}
