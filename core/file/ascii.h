/* The ASCII spelling of values.h, for a file that is prepared and `*done` starting at 0. A line
 * is moved in one or more runs, and then ended. */
#ifndef RK_FILE_ASCII_H
#define RK_FILE_ASCII_H

#include "file/file.h"

rk_status rk_ascii_read(rk_file *file, void *values, rk_dtype dtype, int64_t count, int64_t *done);
void rk_ascii_end_read(rk_file *file);

/* `continues` says that the line has values already. */
rk_status rk_ascii_write(rk_file *file, const void *values, rk_dtype dtype, int64_t count,
                         bool continues, int64_t *done);
rk_status rk_ascii_end_write(rk_file *file);

#endif
