/* Replacing a file all at once: a draft is written beside it, and renamed over it when whole. */
#ifndef RK_FILE_DRAFT_H
#define RK_FILE_DRAFT_H

#include "base/error.h"

#include <stdbool.h>

typedef struct rk_draft {
    char *target; /* with symbolic links followed */
    char *path;   /* NULL while the draft has no name, so that a killed process leaves nothing */
    bool replaces_data;
} rk_draft;

/* False for what can only be written directly, such as a device or a named pipe. */
bool rk_draft_suits(const char *target);

/* Opens a draft with the owner and permissions of `target`. The caller closes `*descriptor`. */
rk_status rk_draft_begin(rk_draft *draft, const char *target, int *descriptor);

rk_status rk_draft_publish(rk_draft *draft, int descriptor);

/* Follows every rk_draft_begin, and removes a draft that was not published. */
void rk_draft_end(rk_draft *draft);

#endif
