/* A file of bytes on disk, in memory or behind a pipe, and the encoding of numbers in it.
 * A zeroed rk_file is closed. Messages leave the file's name to the caller. */
#ifndef RK_FILE_FILE_H
#define RK_FILE_FILE_H

#include "file/tempfile.h"
#include "tensor/storage.h"

#include <stdio.h>

typedef enum rk_access { RK_READ = 1, RK_WRITE = 2, RK_READ_WRITE = 3 } rk_access;

/* Sees the bytes of each rk_file_read and rk_file_write on a stream, until the next seek. */
typedef struct rk_file_observer {
    void (*see)(struct rk_file_observer *self, const void *bytes, size_t size);
} rk_file_observer;

typedef struct rk_file {
    rk_access access; /* 0 when closed */

    /* On disk or a pipe. */
    FILE *stream;
    rk_access last_use; /* stdio wants a seek between a read and a write */
    bool is_pipe;
    rk_tempfile temp;
    rk_file_observer *observer; /* optional */

    /* In memory: the first `length` bytes of a Char storage, which others may resize. */
    rk_storage *memory;
    int64_t length, position;

    /* The encoding; see values.h. */
    bool is_binary;
    bool is_unspaced;     /* ASCII without spaces between values and a line end after them */
    bool swaps_bytes;     /* binary in the other byte order than this machine's */
    bool has_short_longs; /* binary with longs of four bytes */
    bool line_ended;      /* whether a line end followed the latest ASCII read */
    bool has_crlf;        /* whether one of those was CR LF */
} rk_file;

/* RK_READ_WRITE creates the file if it is missing, and does not truncate it. */
rk_status rk_file_open(rk_file *file, const char *path, rk_access access);

/* Opens a temporary file for writing, which replaces `path` only at rk_file_commit. */
rk_status rk_file_open_atomic(rk_file *file, const char *path);

/* Runs a shell command, to read its output or write its input. */
rk_status rk_file_open_pipe(rk_file *file, const char *command, rk_access access);

/* Retains `memory`, a Char storage on the host. */
void rk_file_open_memory(rk_file *file, rk_storage *memory, int64_t length, rk_access access);

/* Both leave the file closed, and fail if something written was lost. */
rk_status rk_file_close(rk_file *file);
rk_status rk_file_commit(rk_file *file);

/* Moves `size` bytes, or fails; `*done` is how many were moved. */
rk_status rk_file_read(rk_file *file, void *bytes, int64_t size, int64_t *done);
rk_status rk_file_write(rk_file *file, const void *bytes, int64_t size, int64_t *done);

/* Fails unless the file is open for `use`. Call it before the three functions below. */
rk_status rk_file_prepare(rk_file *file, rk_access use);

/* The next byte, or EOF. Peeking leaves it to be read. */
int rk_file_next(rk_file *file);
int rk_file_peek(rk_file *file);

/* Returns the error for a short read: an I/O error, or the end of the file. */
rk_status rk_file_fail_short(const rk_file *file);

/* How many bytes are left to read, or 0 where that cannot be known. */
int64_t rk_file_remaining(rk_file *file);

/* Positions count from 0. */
rk_status rk_file_tell(rk_file *file, int64_t *position);
rk_status rk_file_seek(rk_file *file, int64_t position);
rk_status rk_file_seek_end(rk_file *file);

rk_status rk_file_flush(rk_file *file);

/* Shrinks a memory file's storage to its contents, plus a zero byte if `terminated`. */
rk_status rk_file_trim(rk_file *file, bool terminated);

#endif
