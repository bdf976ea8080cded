/* Numbers in a file, in the file's encoding.
 *
 * Binary values are unpadded. ASCII ones are decimal, with spaces between those of one call and a
 * line end after them, but Byte and Char values stay raw. Each function moves all the values or
 * fails, and sets `*done` to how many it moved. */
#ifndef RK_FILE_VALUES_H
#define RK_FILE_VALUES_H

#include "file/file.h"

rk_status rk_file_read_values(rk_file *file, void *values, rk_dtype dtype, int64_t count,
                              int64_t *done);
rk_status rk_file_write_values(rk_file *file, const void *values, rk_dtype dtype, int64_t count,
                               int64_t *done);

/* All the elements of a storage, on any device. */
rk_status rk_file_read_storage(rk_file *file, rk_storage *storage, int64_t *done);
rk_status rk_file_write_storage(rk_file *file, rk_storage *storage, int64_t *done);

/* Reads `count` values and leaves `storage` with the size of those that were read. `count` need
 * not be trusted: the storage grows no faster than the file shows that it holds them. */
rk_status rk_file_read_resizing(rk_file *file, rk_storage *storage, int64_t count);

#endif
