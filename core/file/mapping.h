/* Storages whose elements are the bytes of a file. */
#ifndef RK_FILE_MAPPING_H
#define RK_FILE_MAPPING_H

#include "tensor/storage.h"

typedef struct rk_mapping_options {
    /* Writes reach the file, which is created and extended to hold `size` elements. */
    bool is_shared;
    /* The name is that of a POSIX shared memory object, which is removed with the storage. */
    bool is_in_memory;
    /* 0 for as many elements as the file holds. */
    int64_t size;
} rk_mapping_options;

rk_status rk_storage_map(rk_storage **storage, const char *name, rk_dtype dtype,
                         rk_mapping_options options);

#endif
