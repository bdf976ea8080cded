#include "file/values.h"

#include "base/heap.h"
#include "device/device.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

enum {
    BATCH = 512,           /* values converted at a time */
    STAGE_BYTES = 8 << 20, /* of a device's memory passed through the host at a time */
    TRUSTED_COUNT = 8192,  /* values allocated without asking whether the file holds them */
};

/* ASCII */

/* Room for the largest double written without an exponent. */
enum { WORD_ROOM = 400 };

typedef struct word {
    char text[WORD_ROOM];
    int length;
} word;

/* A program may have chosen a locale whose decimal point is a comma. */
static locale_t c_locale;

RK_AT_LOAD void make_c_locale(void) {
    c_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

static bool is_among(int byte, const char *set) {
    return byte > 0 && strchr(set, byte);
}

/* Moves the next byte to the end of `word`, if it is in `set`. */
static bool take(rk_file *file, word *number, const char *set) {
    if (number->length == WORD_ROOM - 1 || !is_among(rk_file_peek(file), set)) return false;
    number->text[number->length++] = (char)rk_file_next(file);
    return true;
}

static void take_digits(rk_file *file, word *number) {
    while (take(file, number, "0123456789")) {
    }
}

/* Takes as much of the lower-case `name` as follows, in either case. */
static bool take_name(rk_file *file, word *number, const char *name) {
    const int before = number->length;
    while (*name && take(file, number, (char[]){*name, (char)(*name - 'a' + 'A'), '\0'})) name++;
    return number->length > before;
}

/* Like scanf, stops at the first byte that cannot continue a number. */
static void scan(rk_file *file, word *number, bool is_floating) {
    while (is_among(rk_file_peek(file), " \t\n\v\f\r")) rk_file_next(file);
    number->length = 0;
    take(file, number, "+-");
    if (!is_floating) {
        take_digits(file, number);
    } else if (!take_name(file, number, "infinity") && !take_name(file, number, "nan")) {
        take_digits(file, number);
        if (take(file, number, ".")) take_digits(file, number);
        if (number->length > 0 && take(file, number, "eE")) {
            take(file, number, "+-");
            take_digits(file, number);
        }
    }
    number->text[number->length] = '\0';
}

static rk_status fail_to_parse(rk_file *file, const word *number) {
    const int next = rk_file_peek(file);
    if (next == EOF) return rk_file_fail_short(file);
    if (next < ' ' || next > '~')
        return rk_fail(RK_ERROR_FILE, "read error: expected a number, found '%.20s' and byte %d",
                       number->text, next);
    return rk_fail(RK_ERROR_FILE, "read error: expected a number, found '%.20s%c'", number->text,
                   next);
}

static rk_status read_number(rk_file *file, void *value, rk_dtype dtype) {
    word number;
    scan(file, &number, rk_dtype_is_floating(dtype));
    char *end = NULL;
    int64_t whole = 0;
    double floating = 0;
    errno = 0;
    if (!rk_dtype_is_floating(dtype))
        whole = strtoll(number.text, &end, 10);
    else if (dtype == RK_DOUBLE)
        floating = strtod_l(number.text, &end, c_locale);
    else
        floating = strtof_l(number.text, &end, c_locale);
    if (end == number.text || *end || number.length == WORD_ROOM - 1)
        return fail_to_parse(file, &number);

    if (rk_dtype_is_floating(dtype)) {
        rk_element_store(value, dtype, floating);
        return RK_OK;
    }
    if (errno == ERANGE || (dtype == RK_INT && whole != (int32_t)whole) ||
        (dtype == RK_SHORT && whole != (int16_t)whole))
        return rk_fail(RK_ERROR_FILE, "read error: %.40s is out of range for type %s", number.text,
                       rk_dtype_name(dtype));
    if (dtype == RK_LONG)
        *(int64_t *)value = whole;
    else
        rk_element_store(value, dtype, (double)whole);
    return RK_OK;
}

/* Whatever turned the file's line ends into CR LF did the same to those inside its strings. */
static rk_status read_raw(rk_file *file, char *bytes, int64_t count, int64_t *done) {
    if (!file->has_crlf) return rk_file_read(file, bytes, count, done);
    for (; *done < count; ++*done) {
        int byte = rk_file_next(file);
        if (byte == EOF) return rk_file_fail_short(file);
        if (byte == '\r' && rk_file_peek(file) == '\n') byte = rk_file_next(file);
        bytes[*done] = (char)byte;
    }
    return RK_OK;
}

static rk_status read_ascii(rk_file *file, void *values, rk_dtype dtype, int64_t count,
                            int64_t *done) {
    const int64_t size = rk_dtype_size(dtype);
    if (size == 1) RK_TRY(read_raw(file, values, count, done));
    for (; *done < count; ++*done) RK_TRY(read_number(file, (char *)values + *done * size, dtype));
    return RK_OK;
}

static void skip_line_end(rk_file *file) {
    if (file->is_unspaced) return;
    const bool after_cr = rk_file_peek(file) == '\r';
    if (after_cr) rk_file_next(file);
    file->line_ended = rk_file_peek(file) == '\n';
    if (!file->line_ended) return;
    rk_file_next(file);
    file->has_crlf = after_cr;
}

static int format_number(char *text, size_t room, const void *value, rk_dtype dtype) {
    if (dtype == RK_LONG) return snprintf(text, room, "%" PRId64, *(const int64_t *)value);
    const double number = rk_element_load(value, dtype);
    if (!rk_dtype_is_floating(dtype)) return snprintf(text, room, "%d", (int)number);
    const locale_t chosen = uselocale(c_locale);
    const int length = snprintf(text, room, "%.*g", dtype == RK_DOUBLE ? 17 : 9, number);
    uselocale(chosen);
    return length;
}

/* `continues` says that the line has values already. */
static rk_status write_ascii(rk_file *file, const void *values, rk_dtype dtype, int64_t count,
                             bool continues, int64_t *done) {
    const int64_t size = rk_dtype_size(dtype);
    if (size == 1) return rk_file_write(file, values, count, done);
    for (int64_t written = 0; *done < count; ++*done) {
        char text[32] = " ";
        const int gap = !file->is_unspaced && (continues || *done > 0);
        const int length =
            format_number(text + gap, sizeof text - 1, (const char *)values + *done * size, dtype);
        RK_TRY(rk_file_write(file, text, gap + length, &written));
    }
    return RK_OK;
}

/* Binary */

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

/* Either encoding */

/* These move one chunk of the values of a call, without the line end, and add to `*done`. */
static rk_status read_chunk(rk_file *file, void *values, rk_dtype dtype, int64_t count,
                            int64_t *done) {
    int64_t moved = 0;
    const rk_status status =
        (file->is_binary ? read_binary : read_ascii)(file, values, dtype, count, &moved);
    *done += moved;
    return status;
}

static rk_status write_chunk(rk_file *file, const void *values, rk_dtype dtype, int64_t count,
                             int64_t *done) {
    int64_t moved = 0;
    const rk_status status = file->is_binary
                                 ? write_binary(file, values, dtype, count, &moved)
                                 : write_ascii(file, values, dtype, count, *done > 0, &moved);
    *done += moved;
    return status;
}

static rk_status end_read(rk_file *file, int64_t count) {
    if (!file->is_binary && count > 0) skip_line_end(file);
    return RK_OK;
}

static rk_status end_write(rk_file *file, int64_t count) {
    int64_t written = 0;
    if (file->is_binary || count == 0) return RK_OK;
    return rk_file_write(file, "\n", !file->is_unspaced, &written);
}

rk_status rk_file_read_values(rk_file *file, void *values, rk_dtype dtype, int64_t count,
                              int64_t *done) {
    *done = 0;
    if (rk_dtype_is_quantized(dtype)) return rk_dtype_refuse_quantized(dtype);
    RK_TRY(rk_file_prepare(file, RK_READ));
    RK_TRY(read_chunk(file, values, dtype, count, done));
    return end_read(file, count);
}

rk_status rk_file_write_values(rk_file *file, const void *values, rk_dtype dtype, int64_t count,
                               int64_t *done) {
    *done = 0;
    if (rk_dtype_is_quantized(dtype)) return rk_dtype_refuse_quantized(dtype);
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

/* Quantised blocks are stored as their bytes, in either encoding. */
static rk_status move_blocks(rk_file *file, rk_storage *storage, bool reads, int64_t *done) {
    const int64_t bytes = rk_dtype_bytes(storage->dtype, storage->size);
    if (reads) RK_TRY(rk_storage_prepare_write(storage));
    const rk_status status = reads
                                 ? rk_file_read_values(file, storage->data, RK_BYTE, bytes, done)
                                 : rk_file_write_values(file, storage->data, RK_BYTE, bytes, done);
    *done = *done / rk_dtype_size(storage->dtype) * rk_dtypes[storage->dtype].block;
    return status;
}

rk_status rk_file_read_storage(rk_file *file, rk_storage *storage, int64_t *done) {
    *done = 0;
    if (rk_dtype_is_quantized(storage->dtype)) return move_blocks(file, storage, true, done);
    RK_TRY(rk_file_prepare(file, RK_READ));
    RK_TRY(read_rest(file, storage, done));
    return end_read(file, storage->size);
}

rk_status rk_file_write_storage(rk_file *file, rk_storage *storage, int64_t *done) {
    if (rk_dtype_is_quantized(storage->dtype)) return move_blocks(file, storage, false, done);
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

/* By way of a storage of bytes, which grows only as far as the file bears `count` out. */
static rk_status read_blocks_resizing(rk_file *file, rk_storage *storage, int64_t count) {
    rk_storage *bytes = NULL;
    RK_TRY(rk_storage_new(&bytes, rk_cpu(), RK_BYTE, 0));
    const int64_t wanted = rk_dtype_bytes(storage->dtype, rk_min(count, INT64_MAX / 2));
    rk_status status = rk_file_read_resizing(file, bytes, wanted);
    if (status == RK_OK) status = rk_storage_resize(storage, count);
    if (status == RK_OK) status = rk_storage_prepare_write(storage);
    if (status == RK_OK && count > 0) memcpy(storage->data, bytes->data, (size_t)wanted);
    rk_storage_release(bytes);
    return status;
}

rk_status rk_file_read_resizing(rk_file *file, rk_storage *storage, int64_t count) {
    RK_TRY(rk_file_prepare(file, RK_READ));
    if (count < 0) return rk_fail(RK_ERROR_ARGUMENT, "the length %" PRId64 " is negative", count);
    if (storage == file->memory)
        return rk_fail(RK_ERROR_ARGUMENT, "a file cannot be read into its own storage");
    if (rk_dtype_is_quantized(storage->dtype)) return read_blocks_resizing(file, storage, count);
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
