/* The secret keys that sign stored functions. */
#ifndef RK_TORCH_FILE_NATIVE_KEY_H
#define RK_TORCH_FILE_NATIVE_KEY_H

#include "base/error.h"

#include <sodium.h>
#include <stdbool.h>

enum { TORCH_KEY_SIZE = crypto_generichash_KEYBYTES };

/* Reads the key in the file `path`, which must belong to this user and be closed to
 * others. With `creates`, a missing one is made first, with its folders; processes that race get
 * the same. */
rk_status torch_user_key(unsigned char *key, const char *path, bool creates);

/* A random key that all threads share, and that ends with the process. */
const unsigned char *torch_process_key(void);

#endif
