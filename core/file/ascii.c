#include "file/ascii.h"

#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

/* Room for the largest double written without an exponent. */
enum { WORD_ROOM = 400 };

typedef struct word {
    char text[WORD_ROOM];
    int length;
} word;

/* A program may have chosen a locale whose decimal point is a comma. */
static locale_t plain_locale;

RK_AT_LOAD void make_plain_locale(void) {
    plain_locale = newlocale(LC_ALL_MASK, "C", (locale_t)0);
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
static void scan(rk_file *file, word *number, bool is_real) {
    while (is_among(rk_file_peek(file), " \t\n\v\f\r")) rk_file_next(file);
    number->length = 0;
    take(file, number, "+-");
    if (!is_real) {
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
    double real = 0;
    errno = 0;
    if (!rk_dtype_is_floating(dtype))
        whole = strtoll(number.text, &end, 10);
    else if (dtype == RK_DOUBLE)
        real = strtod_l(number.text, &end, plain_locale);
    else
        real = strtof_l(number.text, &end, plain_locale);
    if (end == number.text || *end || number.length == WORD_ROOM - 1)
        return fail_to_parse(file, &number);

    if (rk_dtype_is_floating(dtype)) {
        rk_element_store(value, dtype, real);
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

rk_status rk_ascii_read(rk_file *file, void *values, rk_dtype dtype, int64_t count, int64_t *done) {
    const int64_t size = rk_dtype_size(dtype);
    if (size == 1) RK_TRY(read_raw(file, values, count, done));
    for (; *done < count; ++*done) RK_TRY(read_number(file, (char *)values + *done * size, dtype));
    return RK_OK;
}

void rk_ascii_end_read(rk_file *file) {
    if (file->is_unspaced) return;
    const bool after_cr = rk_file_peek(file) == '\r';
    if (after_cr) rk_file_next(file);
    file->line_ended = rk_file_peek(file) == '\n';
    if (!file->line_ended) return;
    rk_file_next(file);
    file->has_crlf = after_cr;
}

static int spell(char *text, size_t room, const void *value, rk_dtype dtype) {
    if (dtype == RK_LONG) return snprintf(text, room, "%" PRId64, *(const int64_t *)value);
    const double number = rk_element_load(value, dtype);
    if (!rk_dtype_is_floating(dtype)) return snprintf(text, room, "%d", (int)number);
    const locale_t chosen = uselocale(plain_locale);
    const int length = snprintf(text, room, "%.*g", dtype == RK_DOUBLE ? 17 : 9, number);
    uselocale(chosen);
    return length;
}

rk_status rk_ascii_write(rk_file *file, const void *values, rk_dtype dtype, int64_t count,
                         bool continues, int64_t *done) {
    const int64_t size = rk_dtype_size(dtype);
    if (size == 1) return rk_file_write(file, values, count, done);
    for (int64_t written = 0; *done < count; ++*done) {
        char text[32] = " ";
        const int gap = !file->is_unspaced && (continues || *done > 0);
        const int length =
            spell(text + gap, sizeof text - 1, (const char *)values + *done * size, dtype);
        RK_TRY(rk_file_write(file, text, gap + length, &written));
    }
    return RK_OK;
}

rk_status rk_ascii_end_write(rk_file *file) {
    int64_t written = 0;
    return rk_file_write(file, "\n", !file->is_unspaced, &written);
}
