/* Replacing a file all at once: a draft is written beside it, and renamed over it when whole. */
#ifndef RK_FILE_DRAFT_H
#define RK_FILE_DRAFT_H

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

enum { RK_DRAFT_PIECE = 16 << 20 };

typedef struct rk_draft {
    char *target;   /* with symbolic links followed */
    char *path;     /* NULL while the draft has no name, so that a killed process leaves nothing */
    int64_t unsent; /* bytes written since the disk was last set to work */
} rk_draft;

/* False for what can only be written directly, such as a device or a named pipe. */
bool rk_draft_suits(const char *target);

/* Opens a draft with the owner and permissions of `target`. The caller closes `*descriptor`. */
rk_status rk_draft_begin(rk_draft *draft, const char *target, int *descriptor);

/* Reports a write, of at most RK_DRAFT_PIECE bytes for the best speed. Publishing waits for
 * the disk, which this sets to work meanwhile. */
void rk_draft_grew(rk_draft *draft, int descriptor, int64_t bytes);

/* Syncs the draft, renames it over its target, and syncs their folder. */
rk_status rk_draft_publish(rk_draft *draft, int descriptor);

/* Waits until the name `path` would survive a power cut. */
rk_status rk_sync_folder_of(const char *path);

/* Follows every rk_draft_begin, and removes a draft that was not published. */
void rk_draft_end(rk_draft *draft);

#endif
