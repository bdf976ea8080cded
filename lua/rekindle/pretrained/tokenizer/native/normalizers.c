/* The steps that rewrite a text. Each new character takes the origin of an old one, chosen as
 * Hugging Face chooses it so that offsets agree. */
#include "pipeline.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unicode/uchar.h>
#include <unicode/utext.h>

/* Makes a step's text from its input. Input that is not skipped is copied. */
typedef struct writer {
    step *step;
    text input;
    size_t read, length;
} writer;

/* Makes room for `count` more bytes, and returns where they start. */
static inline size_t extend(writer *out, size_t count) {
    pipeline *owner = out->step->owner;
    out->length += count;
    if (out->length > owner->length_limit)
        luaL_error(owner->L, "the tokenizer's normalizers make the text far longer than it was");
    reserve(owner, &out->step->bytes, out->length);
    if (out->input.origins) reserve(owner, &out->step->origins, out->length * sizeof(span));
    return out->length - count;
}

/* Copies the input up to `start`, and leaves out that from there to `end`. */
static inline void skip(writer *out, size_t start, size_t end) {
    const text kept = slice(out->input, out->read, start);
    out->read = end;
    if (kept.length == 0) return;
    const size_t at = extend(out, kept.length);
    memcpy((uint8_t *)out->step->bytes.data + at, kept.bytes, kept.length);
    if (kept.origins)
        memcpy((span *)out->step->origins.data + at, kept.origins, kept.length * sizeof(span));
}

/* Writes a character with the origin of the input's byte `source`. */
static inline void put(writer *out, uint32_t character, size_t source) {
    const size_t start = extend(out, U8_LENGTH(character));
    size_t at = start;
    U8_APPEND_UNSAFE((uint8_t *)out->step->bytes.data, at, character);
    for (size_t i = start; out->input.origins && i < at; i++)
        ((span *)out->step->origins.data)[i] = out->input.origins[source];
}

static void put_text(writer *out, text content, size_t source) {
    for (size_t at = 0; at < content.length;) put(out, next_character(content.bytes, &at), source);
}

static void finish(writer *out) {
    step *self = out->step;
    text result = out->input;
    if (out->read > 0 || out->length > 0) {
        skip(out, out->input.length, out->input.length);
        result = (text){self->bytes.data, out->length, result.origins ? self->origins.data : NULL};
    }
    hand_on(self, result);
}

/* Rules for single characters */

static const char *const RULES[] = {"clean", "chinese", "lowercase", "accents",
                                    "marks", "nmt",     NULL};
static const uint32_t RULE_CLASSES[] = {UNCLEAN,         CHINESE, HAS_LOWERCASE,
                                        NONSPACING_MARK, MARK,    NMT_CONTROL | NMT_SPACE};

static void set_up_rule(step *self, lua_State *L) {
    self->classes = RULE_CLASSES[choice_field(L, "rule", RULES)];
}

static void apply_rule(step *self, text input) {
    enum { NEXT_LINE = 0x85, DOTTED_I = 0x130, DOT_ABOVE = 0x307 };
    writer out = {self, input};
    for (size_t at = 0; (at = find_class(input, at, self->classes)) < input.length;) {
        const size_t start = at;
        const uint32_t c = next_character(input.bytes, &at), classes = classes_of(c);
        skip(&out, start, at);
        if (self->classes == HAS_LOWERCASE) {
            put(&out, u_tolower((UChar32)c), start);
            if (c == DOTTED_I) put(&out, DOT_ABOVE, start);
        } else if (self->classes == CHINESE) {
            put(&out, ' ', start), put(&out, c, start), put(&out, ' ', start);
        } else if (self->classes == UNCLEAN) {
            if (classes & SPACE && c != '\v' && c != '\f' && c != NEXT_LINE) put(&out, ' ', start);
        } else if (classes & self->classes & NMT_SPACE) {
            put(&out, ' ', start);
        }
    }
    finish(&out);
}

/* Spells each byte as a visible character: its own in Latin-1, or else the next from U+0100. */
static void spell_bytes(step *self, text input) {
    writer out = {self, input, input.length};
    extend(&out, 2 * input.length);
    uint8_t *bytes = self->bytes.data;
    span *origins = self->origins.data;
    size_t length = 0;
    for (size_t at = 0; at < input.length; at++) {
        uint32_t c = input.bytes[at];
        if (c <= ' ')
            c += 0x100;
        else if (c >= 0x7F && c <= 0xA0)
            c += 0x121 - 0x7F;
        else if (c == 0xAD)
            c = 0x143;
        if (input.origins) origins[length] = origins[length + 1] = input.origins[at];
        U8_APPEND_UNSAFE(bytes, length, c);
    }
    out.length = length;
    finish(&out);
}

/* Replacing, prepending and stripping */

static void set_up_replace(step *self, lua_State *L) {
    set_up_pattern(self, L);
    self->content = text_field(L, "content");
}

static void replace(step *self, text input) {
    writer out = {self, input};
    for (span match = {NONE, 0}; next_match(self, input, &match);) {
        skip(&out, match.start, match.end);
        put_text(&out, self->content, match.end > 0 ? match.end - 1 : 0);
    }
    finish(&out);
}

enum { ALWAYS, UNLESS_THERE, ONLY_AT_START };

static void set_up_prepend(step *self, lua_State *L) {
    self->content = text_field(L, "content");
    self->variant = choice_field(L, "when", (const char *[]){"always", "missing", "first", NULL});
    if (self->variant == ONLY_AT_START) self->owner->always_tracks_origins = true;
}

static void prepend(step *self, text input) {
    const text prefix = self->content;
    const bool is_there =
        input.length >= prefix.length && memcmp(input.bytes, prefix.bytes, prefix.length) == 0;
    const bool is_late = self->variant == ONLY_AT_START && input.origins[0].start > 0;
    writer out = {self, input};
    if (self->variant == ALWAYS || !(is_there || is_late)) put_text(&out, prefix, 0);
    finish(&out);
}

enum { LEFT = 1, RIGHT = 2 };

static void set_up_strip(step *self, lua_State *L) {
    self->variant = (flag_field(L, "left") ? LEFT : 0) | (flag_field(L, "right") ? RIGHT : 0);
}

static void strip(step *self, text input) {
    const size_t start = self->variant & LEFT ? end_of_spaces(input, 0) : 0;
    const size_t end =
        self->variant & RIGHT ? start_of_spaces(input, input.length, start) : input.length;
    hand_on(self, slice(input, start, end));
}

/* Unicode's normal forms. ICU gives the decompositions and compositions, but its own loop would
 * lose the origins, and takes quadratic time on a long run of combining marks. */

typedef struct part {
    uint32_t character, combining_class;
    uint32_t place;      /* before sorting */
    uint32_t stands_for; /* how many characters of the input: 0 for the tail of a decomposition */
} part;

static int compare_parts(const void *first, const void *second) {
    const part *a = first, *b = second;
    if (a->combining_class != b->combining_class)
        return a->combining_class < b->combining_class ? -1 : 1;
    return a->place < b->place ? -1 : 1;
}

/* Fills the scratch buffer with the parts of `run` in canonical order, and returns their count. */
static size_t decompose(pipeline *owner, const UNormalizer2 *form, text run) {
    enum { MOST = 32 };
    size_t count = 0;
    for (size_t at = 0; at < run.length;) {
        const UChar32 whole = (UChar32)next_character(run.bytes, &at);
        UChar units[MOST];
        UErrorCode status = U_ZERO_ERROR;
        int length = unorm2_getDecomposition(form, whole, units, MOST, &status);
        if (length < 0) {
            length = 0;
            U16_APPEND_UNSAFE(units, length, whole);
        }
        part *parts = reserve(owner, &owner->scratch, (count + MOST) * sizeof *parts);
        for (int i = 0; i < length; count++) {
            const bool is_first = i == 0;
            UChar32 c = 0;
            U16_NEXT_UNSAFE(units, i, c);
            parts[count] = (part){c, unorm2_getCombiningClass(form, c), count, is_first};
        }
    }
    part *parts = owner->scratch.data;
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && parts[end].combining_class) end++;
        if (end - start > 1) qsort(parts + start, end - start, sizeof *parts, compare_parts);
    }
    return count;
}

/* Joins each part to the starter before it where Unicode allows. Returns how many are left. */
static size_t compose(const UNormalizer2 *form, part *parts, size_t count) {
    part *starter = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const part next = parts[i];
        if (starter && (starter == &parts[kept - 1] ||
                        parts[kept - 1].combining_class < next.combining_class)) {
            const UChar32 joined = unorm2_composePair(form, starter->character, next.character);
            if (joined >= 0) {
                starter->character = joined;
                starter->stands_for += next.stands_for;
                continue;
            }
        }
        if (next.combining_class == 0) starter = &parts[kept];
        parts[kept++] = next;
    }
    return kept;
}

static void set_up_form(step *self, lua_State *L) {
    self->variant = choice_field(L, "form", (const char *[]){"NFD", "NFKD", "NFC", "NFKC", NULL});
    self->classes = 1U << self->variant;
    self->form = normalizer_for(self->variant);
    if (!self->form) luaL_error(L, "ICU has no data for normal forms");
}

static void normalize(step *self, text input) {
    const bool composes = self->variant >= NFC;
    writer out = {self, input};
    for (size_t end = 0; (end = find_class(input, end, self->classes)) < input.length;) {
        size_t start = end;
        for (size_t next = end; end < input.length; end = next)
            if (!(classes_of(next_character(input.bytes, &next)) & self->classes)) break;
        if (composes && start > 0) previous_character(input.bytes, &start);
        size_t count = decompose(self->owner, self->form, slice(input, start, end));
        part *parts = self->owner->scratch.data;
        if (composes) count = compose(self->form, parts, count);
        skip(&out, start, end);
        for (size_t i = 0, at = start; i < count; i++) {
            put(&out, parts[i].character, parts[i].stands_for || at == 0 ? at : at - 1);
            U8_FWD_N_UNSAFE(input.bytes, at, parts[i].stands_for);
        }
    }
    finish(&out);
}

/* SentencePiece's precompiled map: the size of a trie in 4 bytes, that trie in the double-array
 * format of darts-clone, and the replacements, each ended by a zero byte. */

static uint32_t unit_at(const step *self, size_t index) {
    uint32_t unit = 0;
    memcpy(&unit, (const uint8_t *)self->table.data + sizeof unit * index, sizeof unit);
    return unit;
}

/* A unit past the trie's end has no children and no valid value. */
static uint32_t trie_unit(const step *self, size_t index) {
    return index < unit_at(self, 0) / 4 ? unit_at(self, index + 1) : NONE;
}

static size_t children_of(uint32_t unit) {
    return (size_t)(unit >> 10) << (unit & 0x200 ? 8 : 0);
}

/* The replacement of the shortest key that starts `key`, whose length goes to `*matched`. */
static const uint8_t *look_up(const step *self, text key, size_t *matched) {
    size_t node = children_of(trie_unit(self, 0));
    for (size_t i = 0; i < key.length && key.bytes[i]; i++) {
        node ^= key.bytes[i];
        const uint32_t unit = trie_unit(self, node);
        if ((unit & 0x800000FF) != key.bytes[i]) break;
        node ^= children_of(unit);
        if (!(unit & 0x100)) continue;
        const size_t offset = trie_unit(self, node) & INT32_MAX;
        if (offset >= self->content.length || U8_IS_TRAIL(self->content.bytes[offset]))
            luaL_error(self->owner->L, "the tokenizer's precompiled_charsmap is damaged");
        *matched = i + 1;
        return self->content.bytes + offset;
    }
    return NULL;
}

static void set_up_precompiled(step *self, lua_State *L) {
    const text base64 = text_field(L, "base64");
    uint8_t *table = reserve(self->owner, &self->table, base64.length + 1);
    size_t length = 0;
    bool is_sound =
        sodium_base642bin(table, base64.length, (const char *)base64.bytes, base64.length, NULL,
                          &length, NULL, sodium_base64_VARIANT_ORIGINAL) == 0;
    is_sound = is_sound && length > 4 && unit_at(self, 0) < length - 4 && table[length - 1] == 0;
    if (is_sound) self->content = slice((text){table}, 4 + (size_t)unit_at(self, 0), length);
    if (!is_sound || valid_length(self->content.bytes, self->content.length) < self->content.length)
        luaL_error(L, "precompiled_charsmap is damaged");
    for (int byte = 1; byte < 256; byte++) {
        const uint32_t unit = trie_unit(self, children_of(trie_unit(self, 0)) ^ byte);
        self->starts[byte] = (unit & 0x800000FF) == (uint32_t)byte;
    }
}

static bool clusters_at(text input, size_t at) {
    return at < input.length && classes_of(next_character(input.bytes, &at)) & CLUSTERS;
}

/* The end of the grapheme cluster that the character from `start` to `end` begins, or `end` if it
 * begins none. ICU is slow, so it is asked only where a cluster is possible. */
static size_t end_of_cluster(pipeline *owner, text input, size_t start, size_t end, bool *is_set) {
    if (!clusters_at(input, start) && !clusters_at(input, end)) return end;
    if (!*is_set) {
        UErrorCode status = U_ZERO_ERROR;
        UText view = UTEXT_INITIALIZER;
        if (!owner->graphemes) owner->graphemes = ubrk_open(UBRK_CHARACTER, "", NULL, 0, &status);
        utext_openUTF8(&view, (const char *)input.bytes, (int64_t)input.length, &status);
        if (U_SUCCESS(status)) ubrk_setUText(owner->graphemes, &view, &status);
        utext_close(&view);
        if (U_FAILURE(status)) luaL_error(owner->L, "ICU failed: %s", u_errorName(status));
        *is_set = true;
    }
    if (!ubrk_isBoundary(owner->graphemes, (int32_t)start)) return end;
    return ubrk_following(owner->graphemes, (int32_t)start);
}

/* As Hugging Face does, this replaces a short grapheme cluster whole if a key starts it, and
 * otherwise each character by itself. */
static void apply_precompiled(step *self, text input) {
    enum { LONGEST_CLUSTER = 5 };
    writer out = {self, input};
    bool has_graphemes = false;
    for (size_t start = 0, end = 0; start < input.length; start = end) {
        next_character(input.bytes, &end);
        if (!self->starts[input.bytes[start]]) continue;
        size_t matched = 0, limit = start + LONGEST_CLUSTER;
        const text key = slice(input, start, limit < input.length ? limit : input.length);
        const uint8_t *replacement = look_up(self, key, &matched);
        if (!replacement) continue;
        const size_t cluster = end_of_cluster(self->owner, input, start, end, &has_graphemes);
        const size_t stop = cluster <= limit ? cluster : end;
        if (start + matched > stop) continue;
        skip(&out, start, end = stop);
        for (size_t at = 0, source = start; replacement[at];) {
            put(&out, next_character(replacement, &at), source < end ? source : end - 1);
            if (source < end) next_character(input.bytes, &source);
        }
    }
    finish(&out);
}

const step_kind normalizer_kinds[] = {
    {"rule", apply_rule, set_up_rule},
    {"spell_bytes", spell_bytes},
    {"replace", replace, set_up_replace},
    {"prepend", prepend, set_up_prepend},
    {"strip", strip, set_up_strip},
    {"normal_form", normalize, set_up_form},
    {"precompiled", apply_precompiled, set_up_precompiled},
    {NULL},
};
