#include "file/mapping.h"

#include "base/heap.h"
#include "file/system.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* The owner is the name of the shared memory object, if it is to be removed. */
static void unmap(rk_storage *storage) {
    if (storage->data) munmap(storage->data, (size_t)rk_dtype_bytes(storage->dtype, storage->size));
    if (storage->owner) shm_unlink(storage->owner);
    free(storage->owner);
}

static rk_status map_elements(rk_storage *storage, int descriptor, rk_mapping_options options) {
    struct stat info;
    if (fstat(descriptor, &info) != 0) return rk_fail_with_errno("");
    if (!S_ISREG(info.st_mode)) return rk_fail(RK_ERROR_FILE, "it is not a regular file");
    const int64_t element = rk_dtype_size(storage->dtype);
    const int64_t size = options.size ? options.size : info.st_size / element;
    if (size == 0) return RK_OK;
    if (size * element > info.st_size) {
        if (!options.is_shared)
            return rk_fail(RK_ERROR_FILE, "it holds %" PRId64 " %s elements, not %" PRId64,
                           info.st_size / element, rk_dtype_name(storage->dtype), size);
        /* Not ftruncate, after which a full disk would be a crash at some later write. */
        const int cause = posix_fallocate(descriptor, 0, size * element);
        if (cause != 0) {
            (void)!ftruncate(descriptor, info.st_size);
            errno = cause;
            return rk_fail_with_errno("");
        }
    }
    /* Without a reservation, a private mapping may be larger than the machine's memory. */
    void *data = mmap(NULL, (size_t)(size * element), PROT_READ | PROT_WRITE,
                      options.is_shared ? MAP_SHARED : MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
    if (data == MAP_FAILED) return rk_fail_with_errno("");
    storage->data = data;
    storage->size = size;
    return RK_OK;
}

static rk_status map_file(rk_storage *storage, const char *name, rk_mapping_options options) {
    if (rk_dtype_is_quantized(storage->dtype)) return rk_dtype_refuse_quantized(storage->dtype);
    if (options.size < 0 || options.size > INT64_MAX / rk_dtype_size(storage->dtype))
        return rk_fail(RK_ERROR_ARGUMENT, "the size %" PRId64 " is out of range", options.size);
    int flags = O_CLOEXEC | O_NONBLOCK | (options.is_shared ? O_RDWR : O_RDONLY);
    if (options.is_shared && options.size > 0) flags |= O_CREAT;
    const int descriptor =
        options.is_in_memory ? shm_open(name, flags, 0600) : open(name, flags, 0666);
    if (descriptor < 0) return rk_fail_with_errno("");
    const rk_status status = map_elements(storage, descriptor, options);
    close(descriptor);
    if (status != RK_OK || !options.is_in_memory || !options.is_shared) return status;
    RK_TRY(rk_heap_new(&storage->owner, (int64_t)strlen(name) + 1, 1));
    memcpy(storage->owner, name, strlen(name) + 1);
    return RK_OK;
}

rk_status rk_storage_map(rk_storage **storage, const char *name, rk_dtype dtype,
                         rk_mapping_options options) {
    rk_storage *made = NULL;
    RK_TRY(rk_storage_wrap(&made, rk_cpu(), dtype, NULL, 0, NULL, unmap));
    const rk_status status = map_file(made, name, options);
    if (status != RK_OK) {
        rk_storage_release(made);
        return rk_fail(status, "cannot map '%s': %s", name, rk_last_error());
    }
    *storage = made;
    return RK_OK;
}
