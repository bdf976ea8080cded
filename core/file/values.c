#include "file/values.h"

#include "base/heap.h"
#include "device/memory.h"
#include "file/ascii.h"

#include <inttypes.h>
#include <string.h>

enum {
    BATCH = 512,           /* values converted at a time */
    STAGE_BYTES = 8 << 20, /* of a device's memory passed through the host at a time */
    TRUSTED_COUNT = 8192,  /* values allocated without asking whether the file holds them */
};

static int64_t size_in_file(const rk_file *file, rk_dtype dtype) {
    return dtype == RK_LONG && file->has_short_longs ? 4 : rk_dtype_size(dtype);
}

static void swap_bytes(void *values, int64_t size, int64_t count) {
    for (char *value = values; count > 0; count--, value += size) {
        for (int64_t low = 0, high = size - 1; low < high; low++, high--) {
            const char byte = value[low];
            value[low] = value[high];
            value[high] = byte;
        }
    }
}

static rk_status read_binary(rk_file *file, void *values, rk_dtype dtype, int64_t count,
                             int64_t *done) {
    const int64_t size = size_in_file(file, dtype);
    const rk_status status = rk_file_read(file, values, count * size, done);
    *done = status == RK_OK ? count : *done / size;
    if (file->swaps_bytes) swap_bytes(values, size, *done);
    if (size == rk_dtype_size(dtype)) return status;
    /* From the end, so that no long overwrites a shorter one that is still to be widened. */
    for (int64_t i = *done - 1; i >= 0; i--) {
        int32_t narrow = 0;
        memcpy(&narrow, (char *)values + i * size, sizeof narrow);
        ((int64_t *)values)[i] = narrow;
    }
    return status;
}

static rk_status narrow_longs(int32_t *narrow, const int64_t *longs, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        narrow[i] = (int32_t)longs[i];
        if (narrow[i] != longs[i])
            return rk_fail(RK_ERROR_FILE, "write error: %" PRId64 " does not fit in a 32-bit long",
                           longs[i]);
    }
    return RK_OK;
}

static rk_status write_binary(rk_file *file, const void *values, rk_dtype dtype, int64_t count,
                              int64_t *done) {
    const int64_t size = size_in_file(file, dtype), size_in_memory = rk_dtype_size(dtype);
    const bool converts = file->swaps_bytes || size != size_in_memory;
    while (*done < count) {
        int32_t converted[2 * BATCH];
        const void *batch = (const char *)values + *done * size_in_memory;
        const int64_t length = converts ? rk_min(count - *done, BATCH) : count;
        if (size != size_in_memory)
            RK_TRY(narrow_longs(converted, batch, length));
        else if (converts)
            memcpy(converted, batch, (size_t)(length * size));
        if (file->swaps_bytes) swap_bytes(converted, size, length);
        int64_t bytes = 0;
        const rk_status status =
            rk_file_write(file, converts ? converted : batch, length * size, &bytes);
        *done += status == RK_OK ? length : bytes / size;
        RK_TRY(status);
    }
    return RK_OK;
}

/* These move one chunk of the values of a call, without the line end, and add to `*done`. */
static rk_status read_chunk(rk_file *file, void *values, rk_dtype dtype, int64_t count,
                            int64_t *done) {
    int64_t moved = 0;
    const rk_status status =
        (file->is_binary ? read_binary : rk_ascii_read)(file, values, dtype, count, &moved);
    *done += moved;
    return status;
}

static rk_status write_chunk(rk_file *file, const void *values, rk_dtype dtype, int64_t count,
                             int64_t *done) {
    int64_t moved = 0;
    const rk_status status = file->is_binary
                                 ? write_binary(file, values, dtype, count, &moved)
                                 : rk_ascii_write(file, values, dtype, count, *done > 0, &moved);
    *done += moved;
    return status;
}

static rk_status end_read(rk_file *file, int64_t count) {
    if (!file->is_binary && count > 0) rk_ascii_end_read(file);
    return RK_OK;
}

static rk_status end_write(rk_file *file, int64_t count) {
    return !file->is_binary && count > 0 ? rk_ascii_end_write(file) : RK_OK;
}

rk_status rk_file_read_values(rk_file *file, void *values, rk_dtype dtype, int64_t count,
                              int64_t *done) {
    *done = 0;
    RK_TRY(rk_file_prepare(file, RK_READ));
    RK_TRY(read_chunk(file, values, dtype, count, done));
    return end_read(file, count);
}

rk_status rk_file_write_values(rk_file *file, const void *values, rk_dtype dtype, int64_t count,
                               int64_t *done) {
    *done = 0;
    RK_TRY(rk_file_prepare(file, RK_WRITE));
    RK_TRY(write_chunk(file, values, dtype, count, done));
    return end_write(file, count);
}

/* Reads the elements of `storage` from `*done` on. */
static rk_status read_rest(rk_file *file, rk_storage *storage, int64_t *done) {
    const int64_t size = rk_dtype_size(storage->dtype);
    RK_AUTO_FREE void *stage = NULL;
    if (!storage->device->is_host)
        RK_TRY(rk_heap_aligned(&stage, (size_t)rk_min(storage->size * size, STAGE_BYTES)));
    RK_TRY(rk_storage_prepare_write(storage));
    while (*done < storage->size) {
        const int64_t first = *done, left = storage->size - first;
        char *place = (char *)storage->data + first * size;
        if (!stage) return read_chunk(file, place, storage->dtype, left, done);
        const rk_status status =
            read_chunk(file, stage, storage->dtype, rk_min(left, STAGE_BYTES / size), done);
        RK_TRY(rk_device_transfer(storage->device, place, rk_cpu(), stage,
                                  (size_t)((*done - first) * size)));
        RK_TRY(status);
    }
    return RK_OK;
}

rk_status rk_file_read_storage(rk_file *file, rk_storage *storage, int64_t *done) {
    *done = 0;
    RK_TRY(rk_file_prepare(file, RK_READ));
    RK_TRY(read_rest(file, storage, done));
    return end_read(file, storage->size);
}

rk_status rk_file_write_storage(rk_file *file, rk_storage *storage, int64_t *done) {
    /* A file in memory moves its storage as it grows, so that too is staged. */
    if (storage->device->is_host && storage != file->memory)
        return rk_file_write_values(file, storage->data, storage->dtype, storage->size, done);
    *done = 0;
    RK_TRY(rk_file_prepare(file, RK_WRITE));
    const int64_t size = rk_dtype_size(storage->dtype), count = storage->size;
    const int64_t room = storage == file->memory ? count : rk_min(count, STAGE_BYTES / size);
    RK_AUTO_FREE void *stage = NULL;
    RK_TRY(rk_heap_aligned(&stage, (size_t)(room * size)));
    while (*done < count) {
        const int64_t length = rk_min(count - *done, room);
        RK_TRY(rk_device_transfer(rk_cpu(), stage, storage->device,
                                  (char *)storage->data + *done * size, (size_t)(length * size)));
        RK_TRY(write_chunk(file, stage, storage->dtype, length, done));
    }
    return end_write(file, count);
}

/* The most values that the rest of the file can hold, where that is known. */
static int64_t values_left(rk_file *file, rk_dtype dtype) {
    const int64_t bytes = rk_file_remaining(file);
    if (file->is_binary || rk_dtype_size(dtype) == 1) return bytes / size_in_file(file, dtype);
    return rk_ceil_div(bytes, 2);
}

rk_status rk_file_read_resizing(rk_file *file, rk_storage *storage, int64_t count) {
    RK_TRY(rk_file_prepare(file, RK_READ));
    if (count < 0) return rk_fail(RK_ERROR_ARGUMENT, "the length %" PRId64 " is negative", count);
    if (storage == file->memory)
        return rk_fail(RK_ERROR_ARGUMENT, "a file cannot be read into its own storage");
    /* One more than the file holds makes the read meet its end without growing again. */
    int64_t room = TRUSTED_COUNT;
    if (count > room) room = rk_max(room, values_left(file, storage->dtype) + 1);
    for (int64_t done = 0;; room *= 2) {
        RK_TRY(rk_storage_resize(storage, rk_min(count, room)));
        const rk_status status = read_rest(file, storage, &done);
        if (status != RK_OK) {
            RK_TRY(rk_storage_resize(storage, done));
            return rk_fail(status, "%s, after %" PRId64 " of %" PRId64 " values", rk_last_error(),
                           done, count);
        }
        if (done == count) return end_read(file, count);
    }
}
