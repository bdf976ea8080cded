/* UTF-8, and the classes of characters that tokenizers ask about. */
#ifndef RK_TOKENIZER_CHARACTERS_H
#define RK_TOKENIZER_CHARACTERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <unicode/unorm2.h>

typedef enum normal_form { NFD, NFKD, NFC, NFKC, FORM_COUNT } normal_form;

enum {
    /* The bit 1 << form is set if that normal form may change the character or its neighbours. */
    CLASSIFIED = 1 << FORM_COUNT,
    SPACE = CLASSIFIED << 1,
    LETTER = CLASSIFIED << 2,
    NUMBER = CLASSIFIED << 3,
    WORD = CLASSIFIED << 4, /* \w of regular expressions */
    PUNCTUATION = CLASSIFIED << 5,
    MARK = CLASSIFIED << 6,
    NONSPACING_MARK = CLASSIFIED << 7,
    HAS_LOWERCASE = CLASSIFIED << 8,
    CHINESE = CLASSIFIED << 9,
    UNCLEAN = CLASSIFIED << 10,     /* BERT removes it, or makes it a plain space */
    NMT_CONTROL = CLASSIFIED << 11, /* SentencePiece's "nmt" rule removes it */
    NMT_SPACE = CLASSIFIED << 12,   /* that rule makes it a plain space */
    CLUSTERS = CLASSIFIED << 13,    /* it may form one grapheme cluster with a neighbour */
};

const UNormalizer2 *normalizer_for(normal_form form);

/* Asks ICU about a character, and keeps the answer in `known_classes`. */
uint32_t classify(uint32_t character);

extern _Atomic uint32_t known_classes[];

static inline uint32_t classes_of(uint32_t character) {
    const uint32_t classes = atomic_load_explicit(&known_classes[character], memory_order_relaxed);
    return classes ? classes : classify(character);
}

/* The character at `*at` in valid UTF-8. Moves `*at` past it. */
static inline uint32_t next_character(const uint8_t *bytes, size_t *at) {
    uint32_t character = 0;
    U8_NEXT_UNSAFE(bytes, *at, character);
    return character;
}

/* The character that ends at `*at` in valid UTF-8. Moves `*at` to its start. */
static inline uint32_t previous_character(const uint8_t *bytes, size_t *at) {
    uint32_t character = 0;
    U8_PREV_UNSAFE(bytes, *at, character);
    return character;
}

/* How many bytes at the start are valid UTF-8. */
size_t valid_length(const uint8_t *bytes, size_t length);

#endif
