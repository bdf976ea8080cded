#include "file/file.h"

#include "file/system.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MIN_GROWTH = 1024,
    OBSERVER_CHUNK = 1 << 20, /* small enough for the observer to find it in the cache */
};

/* Writing to a command that has exited raises SIGPIPE, which would end the process. Between these
 * two calls the write fails instead. */
static void block_sigpipe(const rk_file *file, sigset_t *before) {
    if (!file->is_pipe) return;
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &held, before);
}

static void unblock_sigpipe(const rk_file *file, const sigset_t *before) {
    if (!file->is_pipe) return;
    const int cause = errno;
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGPIPE);
    sigtimedwait(&held, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, before, NULL);
    errno = cause;
}

/* Takes `descriptor` over, also on failure. */
static rk_status adopt(rk_file *file, int descriptor, rk_access access) {
    static const char *const modes[] = {[RK_READ] = "r", [RK_WRITE] = "w", [RK_READ_WRITE] = "r+"};
    struct stat info;
    if (fstat(descriptor, &info) == 0 && S_ISDIR(info.st_mode))
        errno = EISDIR;
    else
        file->stream = fdopen(descriptor, modes[access]);
    if (!file->stream) {
        const rk_status status = rk_fail_with_errno("");
        close(descriptor);
        return status;
    }
    file->access = access;
    return RK_OK;
}

rk_status rk_file_open(rk_file *file, const char *path, rk_access access) {
    static const int flags[] = {[RK_READ] = O_RDONLY,
                                [RK_WRITE] = O_WRONLY | O_CREAT | O_TRUNC,
                                [RK_READ_WRITE] = O_RDWR | O_CREAT};
    /* What is written may have to be read back to be signed. */
    const bool reads_back = access == RK_WRITE && rk_is_replaceable(path);
    int descriptor = reads_back ? open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666) : -1;
    if (descriptor < 0) descriptor = open(path, flags[access] | O_CLOEXEC, 0666);
    return descriptor < 0 ? rk_fail_with_errno("") : adopt(file, descriptor, access);
}

rk_status rk_file_open_atomic(rk_file *file, const char *path) {
    if (!rk_is_replaceable(path)) return rk_file_open(file, path, RK_WRITE);
    int descriptor = -1;
    rk_status status = rk_tempfile_open(&file->temp, path, &descriptor);
    if (status == RK_OK) status = adopt(file, descriptor, RK_WRITE);
    if (status != RK_OK) rk_tempfile_close(&file->temp);
    return status;
}

rk_status rk_file_open_pipe(rk_file *file, const char *command, rk_access access) {
    fflush(stdout); /* so that what was printed comes before what the command prints */
    file->stream = popen(command, access == RK_READ ? "re" : "we");
    if (!file->stream) return rk_fail_with_errno("");
    file->access = access;
    file->is_pipe = true;
    return RK_OK;
}

void rk_file_open_memory(rk_file *file, rk_storage *memory, int64_t length, rk_access access) {
    rk_storage_retain(memory);
    file->memory = memory;
    file->length = length;
    file->access = access;
}

rk_status rk_file_flush(rk_file *file) {
    if (!file->stream || file->access == RK_READ || file->last_use == RK_READ) return RK_OK;
    sigset_t before;
    block_sigpipe(file, &before);
    const bool failed = fflush(file->stream) != 0;
    unblock_sigpipe(file, &before);
    return failed ? rk_fail_with_errno("write error: ") : RK_OK;
}

rk_status rk_file_close(rk_file *file) {
    rk_status status = rk_file_flush(file);
    if (file->is_pipe)
        pclose(file->stream);
    else if (file->stream && fclose(file->stream) != 0 && status == RK_OK)
        status = rk_fail_with_errno("write error: ");
    rk_tempfile_close(&file->temp);
    rk_storage_release(file->memory);
    *file = (rk_file){0};
    return status;
}

rk_status rk_file_commit(rk_file *file) {
    rk_status status = rk_file_flush(file);
    if (status == RK_OK && file->temp.target) {
        status = ferror(file->stream) ? rk_fail(RK_ERROR_FILE, "write error: a write has failed")
                                      : rk_tempfile_commit(&file->temp, fileno(file->stream));
    }
    const rk_status closed = rk_file_close(file);
    return status == RK_OK ? closed : status;
}

/* The owner of the storage may have shrunk it. */
static int64_t bytes_in_memory(rk_file *file) {
    file->length = rk_min(file->length, file->memory->size);
    file->position = rk_min(file->position, file->length);
    return file->length - file->position;
}

static unsigned char *cursor(const rk_file *file) {
    return (unsigned char *)file->memory->data + file->position;
}

rk_status rk_file_prepare(rk_file *file, rk_access use) {
    if (!(file->access & use))
        return rk_fail(RK_ERROR_STATE, "the file is %s",
                       !file->access    ? "closed"
                       : use == RK_READ ? "write-only"
                                        : "read-only");
    if (!file->stream) return RK_OK;
    if (file->last_use && file->last_use != use && fseeko(file->stream, 0, SEEK_CUR) != 0)
        return rk_fail_with_errno("");
    file->last_use = use;
    /* Another process may have added to the file since its end was met. */
    if (use == RK_READ) clearerr_unlocked(file->stream);
    return RK_OK;
}

int rk_file_next(rk_file *file) {
    if (file->stream) return getc_unlocked(file->stream);
    const int byte = rk_file_peek(file);
    file->position += byte != EOF;
    return byte;
}

int rk_file_peek(rk_file *file) {
    if (file->stream) return ungetc(getc_unlocked(file->stream), file->stream);
    return bytes_in_memory(file) > 0 ? *cursor(file) : EOF;
}

rk_status rk_file_fail_short(const rk_file *file) {
    if (file->stream && ferror(file->stream)) return rk_fail_with_errno("read error: ");
    return rk_fail(RK_ERROR_FILE, "read error: the file ends early");
}

static int64_t read_from_stream(rk_file *file, char *bytes, int64_t size) {
    if (!file->observer) return (int64_t)fread_unlocked(bytes, 1, (size_t)size, file->stream);
    int64_t done = 0;
    for (bool is_whole = true; is_whole && done < size;) {
        const size_t piece = (size_t)rk_min(size - done, OBSERVER_CHUNK);
        const size_t got = fread_unlocked(bytes + done, 1, piece, file->stream);
        file->observer->see(file->observer, bytes + done, got);
        done += (int64_t)got;
        is_whole = got == piece;
    }
    return done;
}

rk_status rk_file_read(rk_file *file, void *bytes, int64_t size, int64_t *done) {
    *done = 0;
    RK_TRY(rk_file_prepare(file, RK_READ));
    if (size == 0) return RK_OK;
    if (file->stream) {
        *done = read_from_stream(file, bytes, size);
    } else if (bytes_in_memory(file) > 0) {
        *done = rk_min(size, bytes_in_memory(file));
        memmove(bytes, cursor(file), (size_t)*done);
        file->position += *done;
    }
    return *done == size ? RK_OK : rk_file_fail_short(file);
}

/* Keeps a zero after the last byte. */
static rk_status write_to_memory(rk_file *file, const void *bytes, int64_t size) {
    bytes_in_memory(file);
    const int64_t end = file->position + size;
    if (end >= file->memory->size)
        RK_TRY(rk_storage_resize(file->memory, end + rk_max(end / 2, MIN_GROWTH)));
    RK_TRY(rk_storage_prepare_write(file->memory));
    memmove(cursor(file), bytes, (size_t)size);
    file->position = end;
    if (end > file->length) {
        file->length = end;
        *cursor(file) = 0;
    }
    return RK_OK;
}

rk_status rk_file_write(rk_file *file, const void *bytes, int64_t size, int64_t *done) {
    *done = 0;
    RK_TRY(rk_file_prepare(file, RK_WRITE));
    if (size == 0) return RK_OK;
    if (file->memory) {
        RK_TRY(write_to_memory(file, bytes, size));
        *done = size;
        return RK_OK;
    }
    sigset_t before;
    block_sigpipe(file, &before);
    for (bool is_whole = true; is_whole && *done < size;) {
        const char *next = (const char *)bytes + *done;
        const size_t piece =
            (size_t)rk_min(size - *done, file->observer ? OBSERVER_CHUNK : RK_WRITEBACK_BYTES);
        const size_t written = fwrite_unlocked(next, 1, piece, file->stream);
        if (file->observer) file->observer->see(file->observer, next, written);
        *done += (int64_t)written;
        is_whole = written == piece;
        if (is_whole) rk_tempfile_wrote(&file->temp, fileno_unlocked(file->stream), (int64_t)piece);
    }
    unblock_sigpipe(file, &before);
    return *done == size ? RK_OK : rk_fail_with_errno("write error: ");
}

int64_t rk_file_remaining(rk_file *file) {
    if (file->memory) return bytes_in_memory(file);
    struct stat info;
    if (fstat(fileno(file->stream), &info) != 0 || !S_ISREG(info.st_mode)) return 0;
    return rk_max(0, info.st_size - ftello(file->stream));
}

rk_status rk_file_tell(rk_file *file, int64_t *position) {
    *position = file->stream ? ftello(file->stream) : file->position;
    return *position < 0 ? rk_fail_with_errno("no position: ") : RK_OK;
}

rk_status rk_file_seek(rk_file *file, int64_t position) {
    if (position < 0 || (file->memory && position > file->length))
        return rk_fail(RK_ERROR_FILE, "cannot seek: position %" PRId64 " is outside the file",
                       position + 1);
    file->observer = NULL;
    if (file->stream && fseeko(file->stream, position, SEEK_SET) != 0)
        return rk_fail_with_errno("cannot seek: ");
    file->position = position;
    return RK_OK;
}

rk_status rk_file_seek_end(rk_file *file) {
    file->observer = NULL;
    if (file->stream && fseeko(file->stream, 0, SEEK_END) != 0)
        return rk_fail_with_errno("cannot seek: ");
    file->position = file->length;
    return RK_OK;
}

rk_status rk_file_trim(rk_file *file, bool terminated) {
    bytes_in_memory(file);
    RK_TRY(rk_storage_resize(file->memory, file->length + terminated));
    if (terminated) ((char *)file->memory->data)[file->length] = 0;
    return RK_OK;
}
