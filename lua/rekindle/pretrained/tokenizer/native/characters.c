#include "characters.h"

#include <unicode/uchar.h>

/* Hugging Face finds the controls and accents that BERT removes in tables of this Unicode version,
 * so newer ones stay in the text. */
enum { BERT_UNICODE_VERSION = 8 };

/* Pages of this table that are never touched take no memory. */
_Atomic uint32_t known_classes[UCHAR_MAX_VALUE + 1];

typedef struct range {
    uint32_t first, last, classes;
} range;

/* Classes that are lists of characters, and no property of Unicode's. */
static const range listed[] = {
    {'!', '/', PUNCTUATION},     {':', '@', PUNCTUATION},     {'[', '`', PUNCTUATION},
    {'{', '~', PUNCTUATION},     {0x3400, 0x4DBF, CHINESE},   {0x4E00, 0x9FFF, CHINESE},
    {0xF900, 0xFAFF, CHINESE},   {0x20000, 0x2A6DF, CHINESE}, {0x2A700, 0x2B81F, CHINESE},
    {0x2B920, 0x2CEAF, CHINESE}, {0x2F800, 0x2FA1F, CHINESE}, {0xFFFD, 0xFFFD, UNCLEAN | NMT_SPACE},
    {0x01, 0x08, NMT_CONTROL},   {0x0B, 0x0B, NMT_CONTROL},   {0x0E, 0x1F, NMT_CONTROL},
    {0x7F, 0x7F, NMT_CONTROL},   {0x8F, 0x8F, NMT_CONTROL},   {0x9F, 0x9F, NMT_CONTROL},
    {0x09, 0x0A, NMT_SPACE},     {0x0C, 0x0D, NMT_SPACE},     {0x1680, 0x1680, NMT_SPACE},
    {0x200B, 0x200F, NMT_SPACE}, {0x2028, 0x2029, NMT_SPACE}, {0x2581, 0x2581, NMT_SPACE},
    {0xFEFF, 0xFEFF, NMT_SPACE},
};

const UNormalizer2 *normalizer_for(normal_form form) {
    UErrorCode status = U_ZERO_ERROR;
    return unorm2_getInstance(NULL, form == NFD || form == NFC ? "nfc" : "nfkc",
                              form < NFC ? UNORM2_DECOMPOSE : UNORM2_COMPOSE, &status);
}

static uint32_t normal_form_classes(UChar32 character) {
    static const UProperty checks[] = {[NFD] = UCHAR_NFD_QUICK_CHECK,
                                       [NFKD] = UCHAR_NFKD_QUICK_CHECK,
                                       [NFC] = UCHAR_NFC_QUICK_CHECK,
                                       [NFKC] = UCHAR_NFKC_QUICK_CHECK};
    uint32_t classes = 0;
    for (int form = 0; form < FORM_COUNT; form++) {
        const bool is_normal = u_getIntPropertyValue(character, checks[form]) == UNORM_YES;
        if (!is_normal || u_getCombiningClass(character)) classes |= 1U << form;
    }
    return classes;
}

static uint32_t bert_classes(UChar32 character, uint32_t category) {
    /* These five have changed their category since. */
    if (character == 0x1734) return NONSPACING_MARK;
    if (character == 0x1885 || character == 0x1886 || character == 0xA9BD || character == 0x111C9)
        return 0;
    UVersionInfo age;
    u_charAge(character, age);
    if (age[0] > BERT_UNICODE_VERSION) return 0;
    if (category & (U_GC_CC_MASK | U_GC_CF_MASK | U_GC_CO_MASK)) return UNCLEAN;
    return category & U_GC_MN_MASK ? NONSPACING_MARK : 0;
}

uint32_t classify(uint32_t character) {
    const UChar32 c = (UChar32)character;
    const uint32_t category = U_GET_GC_MASK(c);
    uint32_t classes = CLASSIFIED | normal_form_classes(c) | bert_classes(c, category);
    if (u_isUWhiteSpace(c)) classes |= c == ' ' ? SPACE : SPACE | UNCLEAN;
    if (category & U_GC_P_MASK) classes |= PUNCTUATION;
    if (category & U_GC_L_MASK) classes |= LETTER;
    if (category & U_GC_N_MASK) classes |= NUMBER;
    if (category & U_GC_M_MASK) classes |= MARK;
    if (category & (U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK) || u_isUAlphabetic(c) ||
        u_hasBinaryProperty(c, UCHAR_JOIN_CONTROL))
        classes |= WORD;
    if (u_tolower(c) != c) classes |= HAS_LOWERCASE;
    const int kind = u_getIntPropertyValue(c, UCHAR_GRAPHEME_CLUSTER_BREAK);
    const bool is_syllable = kind == U_GCB_LV || kind == U_GCB_LVT;
    if (kind != U_GCB_OTHER && kind != U_GCB_CONTROL && kind != U_GCB_LF && !is_syllable)
        classes |= CLUSTERS;
    for (size_t i = 0; i < sizeof listed / sizeof *listed; i++)
        if (character >= listed[i].first && character <= listed[i].last)
            classes |= listed[i].classes;
    atomic_store_explicit(&known_classes[character], classes, memory_order_relaxed);
    return classes;
}

enum { BLOCK = 32, LOOK_BACK = 3 };

/* Whether each byte of a block may follow the three before it in UTF-8. It has no branches, so
 * the compiler checks many bytes at once. */
static bool continues_validly(const uint8_t *block) {
    uint8_t faults = 0;
    for (int i = 0; i < BLOCK; i++) {
        const uint8_t byte = block[i], last = block[i - 1];
        const uint8_t must_trail = (last >= 0xC0) | (block[i - 2] >= 0xE0) | (block[i - 3] >= 0xF0);
        faults |= must_trail ^ ((byte & 0xC0) == 0x80);
        /* Overlong forms, surrogates, and numbers past U+10FFFF. */
        faults |= ((byte & 0xFE) == 0xC0) | ((last == 0xE0) & (byte < 0xA0)) |
                  ((last == 0xF0) & (byte < 0x90));
        faults |= (last == 0xED) & (byte >= 0xA0);
        faults |= (byte >= 0xF5) | ((last == 0xF4) & (byte >= 0x90));
    }
    return !faults;
}

size_t valid_length(const uint8_t *bytes, size_t length) {
    bool has_tried_blocks = false;
    for (size_t at = 0; at < length;) {
        if (at >= LOOK_BACK && !has_tried_blocks) {
            has_tried_blocks = true;
            while (length - at >= BLOCK && continues_validly(bytes + at)) at += BLOCK;
            U8_BACK_1_UNSAFE(bytes, at); /* a block may end inside a character */
        }
        const size_t start = at;
        UChar32 character = 0;
        U8_NEXT(bytes, at, length, character);
        if (character < 0) return start;
    }
    return length;
}
