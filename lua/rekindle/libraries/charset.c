/* rekindle.charset: text encodings, by ICU. types/rekindle describes it. */
#include "binding/call.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unicode/ucnv.h>
#include <unicode/ucsdet.h>
#include <unicode/unorm2.h>
#include <unicode/ustring.h>

enum { CHUNK = 1 << 14, REPLACEMENT = 0xFFFD, MAX_TEXT = 1 << 24 };

static int valid_length(lua_State *L) {
    size_t length = 0, valid = 0;
    const uint8_t *text = (const uint8_t *)luaL_checklstring(L, 1, &length);
    for (size_t next = 0; next < length; valid = next) {
        UChar32 character = 0;
        U8_NEXT(text, next, length, character);
        if (character <= 0) break;
    }
    lua_pushnumber(L, (double)valid);
    return 1;
}

static const char *check_text(lua_State *L, int32_t *length) {
    size_t size = 0;
    const char *text = luaL_checklstring(L, 1, &size);
    luaL_argcheck(L, size <= MAX_TEXT, 1, "longer than 16 MB");
    *length = (int32_t)size;
    return text;
}

static int detect(lua_State *L) {
    int32_t length = 0;
    const char *text = check_text(L, &length);
    UErrorCode status = U_ZERO_ERROR;
    UCharsetDetector *detector = ucsdet_open(&status);
    ucsdet_setText(detector, text, length, &status);
    const UCharsetMatch *match = ucsdet_detect(detector, &status);
    char name[UCNV_MAX_CONVERTER_NAME_LENGTH] = "";
    int32_t confidence = 0;
    if (match) {
        snprintf(name, sizeof name, "%s", ucsdet_getName(match, &status));
        confidence = ucsdet_getConfidence(match, &status);
    }
    ucsdet_close(detector);
    if (!match) return 0;
    lua_pushstring(L, name);
    lua_pushinteger(L, confidence);
    return 2;
}

/* Returns the cause of a failure, or NULL. */
static const char *transcode(FILE *in, UConverter *from, FILE *out, UConverter *to) {
    char bytes[CHUNK], text[CHUNK];
    UChar pivot[CHUNK], *pivot_read = pivot, *pivot_written = pivot;
    for (bool is_last = false; !is_last;) {
        const char *source = bytes, *end = bytes + fread(bytes, 1, CHUNK, in);
        if (ferror(in)) return strerror(errno);
        is_last = feof(in);
        UErrorCode status = U_BUFFER_OVERFLOW_ERROR;
        while (status == U_BUFFER_OVERFLOW_ERROR) {
            char *target = text;
            status = U_ZERO_ERROR;
            ucnv_convertEx(to, from, &target, text + CHUNK, &source, end, pivot, &pivot_read,
                           &pivot_written, pivot + CHUNK, false, (UBool)is_last, &status);
            const size_t count = target - text;
            if (fwrite(text, 1, count, out) != count) return strerror(errno);
        }
        if (U_FAILURE(status)) return u_errorName(status);
    }
    return fflush(out) == 0 ? NULL : strerror(errno);
}

static int convert(lua_State *L) {
    const char *source = luaL_checkstring(L, 1), *encoding = luaL_checkstring(L, 2);
    const char *target = luaL_checkstring(L, 3), *cause = "there is no such encoding";
    UErrorCode status = U_ZERO_ERROR;
    UConverter *from = ucnv_open(encoding, &status), *to = ucnv_open("UTF-8", &status);
    if (U_SUCCESS(status)) {
        FILE *in = fopen(source, "rbe"), *out = in ? fopen(target, "wbe") : NULL;
        cause = out ? transcode(in, from, out, to) : strerror(errno);
        if (in) fclose(in);
        if (out) fclose(out);
    }
    ucnv_close(from);
    ucnv_close(to);
    lua_pushstring(L, cause);
    return 1;
}

static int normalize(lua_State *L) {
    int32_t length = 0;
    const char *text = check_text(L, &length);
    /* Composition at most triples the UTF-16 units, and a unit takes at most three bytes. */
    const size_t units = (size_t)length + 1;
    UChar *wide = lua_newuserdata(L, 4 * units * sizeof(UChar) + 9 * units);
    UChar *composed = wide + units;
    char *result = (char *)(composed + 3 * units);
    UErrorCode status = U_ZERO_ERROR;
    const UNormalizer2 *nfc = unorm2_getNFCInstance(&status);
    u_strFromUTF8WithSub(wide, (int32_t)units, &length, text, length, REPLACEMENT, NULL, &status);
    length = unorm2_normalize(nfc, wide, length, composed, (int32_t)(3 * units), &status);
    u_strToUTF8(result, (int32_t)(9 * units), &length, composed, length, &status);
    if (U_FAILURE(status)) return luaL_error(L, "cannot normalize text: %s", u_errorName(status));
    lua_pushlstring(L, result, length);
    return 1;
}

int luaopen_rekindle_charset(lua_State *L) {
    static const luaL_Reg functions[] = {{"valid_length", valid_length},
                                         {"detect", detect},
                                         {"convert", convert},
                                         {"normalize", normalize},
                                         {NULL}};
    luaL_newlib(L, functions);
    return 1;
}
