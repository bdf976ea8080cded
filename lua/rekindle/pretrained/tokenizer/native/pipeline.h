/* A tokenizer is a pipeline of steps. Each takes a text and hands texts to the next: a normalizer
 * hands on one, a splitter hands on each piece, and the last step, the model, emits tokens.
 *
 * Every text is valid UTF-8 and not empty. The pipeline owns all memory, so any function may raise
 * a Lua error. */
#ifndef RK_TOKENIZER_PIPELINE_H
#define RK_TOKENIZER_PIPELINE_H

#define PCRE2_CODE_UNIT_WIDTH 8

#include "characters.h"

#include <lauxlib.h>
#include <pcre2.h>
#include <unicode/ubrk.h>

#define NONE UINT32_MAX /* no token, node or position */

/* A range of bytes, from 0 and without its end. */
typedef struct span {
    uint32_t start, end;
} span;

typedef struct text {
    const uint8_t *bytes;
    size_t length;
    const span *origins; /* for each byte, the input's character that it came from; or NULL */
} text;

/* An array that grows. */
typedef struct buffer {
    void *data;
    size_t capacity; /* in bytes */
} buffer;

/* A hash table from pairs of numbers to pairs of numbers. */
typedef struct entry {
    uint64_t key; /* 0 in a free entry */
    uint32_t value, id;
} entry;

typedef struct map {
    entry *entries;
    uint32_t count, bits;
} map;

typedef struct pipeline pipeline;
typedef struct step step;

struct step {
    void (*run)(step *self, text input);
    pipeline *owner;
    int variant;           /* a normal form, a way to split, or the sides to strip */
    uint32_t classes;      /* the characters that it looks for */
    text literal, content; /* what it looks for, and what it inserts */
    pcre2_code *regex;
    bool inverts; /* whether it splits at what the pattern does not match */
    const UNormalizer2 *form;
    map trie;              /* of added tokens */
    bool starts[256];      /* whether a byte can start something that it looks for */
    buffer bytes, origins; /* the text that it hands on */
    buffer table;          /* fixed data, such as a precompiled map */
};

typedef struct model {
    map trie;       /* (node, character) to (child, token) */
    map spellings;  /* (0, token) to the offset and length of its text */
    map merges;     /* (token, token) to (rank, merged token) */
    buffer spelled; /* the tokens' texts */
    buffer scores;  /* a double for each token */
    double unknown_score;
    uint32_t unknown, continuation; /* a token, and the node of the prefix of inner pieces */
    uint32_t byte_tokens[256];
    size_t longest_word;
    text suffix;
    bool fuses_unknown, ignores_merges;
    bool must_cover; /* whether a character without a token is an error */
} model;

struct pipeline {
    lua_State *L;
    size_t length_limit; /* of any text that a step makes */
    bool always_tracks_origins, wants_offsets, matches_special;
    size_t count; /* of the tokens emitted */
    buffer ids, offsets, input_origins;
    buffer scratch, queue, window; /* for a step's own use, between calls of the next step */
    buffer cache_slots, cache_words;
    size_t cache_length, cache_count;
    pcre2_match_data *match;
    pcre2_match_context *match_context;
    pcre2_jit_stack *match_stack;
    UBreakIterator *graphemes;
    model model;
    int step_count;
    step steps[];
};

/* A kind of step. `set_up` reads the step's table, which is on top of the Lua stack. */
typedef struct step_kind {
    const char *name;
    void (*run)(step *self, text input);
    void (*set_up)(step *self, lua_State *L);
} step_kind;

extern const step_kind normalizer_kinds[], splitter_kinds[], model_kinds[];

/* Memory (tables.c) */

void grow(pipeline *owner, buffer *array, size_t size);

/* Makes room for `size` bytes, and keeps those that are there. */
static inline void *reserve(pipeline *owner, buffer *array, size_t size) {
    if (size > array->capacity) grow(owner, array, size);
    return array->data;
}

static inline uint64_t map_key(uint32_t first, uint32_t second) {
    return ~((uint64_t)first << 32 | second);
}

/* The entry that has the key, or else the free one where it belongs. */
static inline entry *map_slot(const map *table, uint64_t key) {
    const size_t mask = ((size_t)1 << table->bits) - 1;
    size_t at = key * 0x9E3779B97F4A7C15 >> (64 - table->bits);
    while (table->entries[at].key && table->entries[at].key != key) at = (at + 1) & mask;
    return &table->entries[at];
}

static inline const entry *map_find(const map *table, uint32_t first, uint32_t second) {
    const entry *slot = table->entries ? map_slot(table, map_key(first, second)) : NULL;
    return slot && slot->key ? slot : NULL;
}

/* The entry of a pair, valid until the next addition. A new one holds NONE twice. */
entry *map_add(pipeline *owner, map *table, uint32_t first, uint32_t second);

/* A trie is a map from (node, character) to (child, id), whose root is node 0. */
void trie_add(pipeline *owner, map *trie, text word, uint32_t id);

/* The entry that `word` leads to from `node`, or NULL. */
const entry *trie_find(const map *trie, uint32_t node, text word);

/* The id of the longest word that leads from `node` and starts at `*at`, or NONE. Moves `*at`
 * past that word. */
uint32_t trie_longest(const map *trie, uint32_t node, text input, size_t *at);

/* Fields of the Lua table on top of the stack (module.c) */

/* Empty if absent. It stays valid, since the pipeline keeps the string. */
text text_field(lua_State *L, const char *name);
bool flag_field(lua_State *L, const char *name);
uint32_t number_field(lua_State *L, const char *name); /* NONE if absent */
int choice_field(lua_State *L, const char *name, const char *const choices[]);
text check_text(lua_State *L, int index);

/* Patterns (splitters.c) */

/* Reads one of the fields `literal`, `regex` and `class`. */
void set_up_pattern(step *self, lua_State *L);

/* Moves `*match` to the pattern's next match. It starts as {NONE, 0}. */
bool next_match(step *self, text input, span *match);

/* Where the white space that starts at `at` ends. */
size_t end_of_spaces(text input, size_t at);

/* Where the white space that ends at `at` starts, but not before `limit`. */
size_t start_of_spaces(text input, size_t at, size_t limit);

/* Where the next character of one of `classes` starts, or the text's length. */
static inline size_t find_class(text input, size_t at, uint32_t classes) {
    for (size_t next = at; at < input.length; at = next)
        if (classes_of(next_character(input.bytes, &next)) & classes) break;
    return at;
}

/* The model's id for a token, or NONE (models.c). */
uint32_t token_id(const model *self, text token);

/* Handing on */

static inline text slice(text whole, size_t start, size_t end) {
    return (text){whole.bytes + start, end - start, whole.origins ? whole.origins + start : NULL};
}

static inline void hand_on(step *self, text piece) {
    if (piece.length > 0) self[1].run(self + 1, piece);
}

/* Emits a token for the bytes of `word` from `start` to `end`. */
static inline void emit(pipeline *owner, uint32_t id, text word, size_t start, size_t end) {
    const size_t at = owner->count++;
    ((uint32_t *)reserve(owner, &owner->ids, owner->count * sizeof id))[at] = id;
    if (!word.origins) return;
    span *offsets = reserve(owner, &owner->offsets, owner->count * sizeof *offsets);
    offsets[at] = (span){word.origins[start].start, word.origins[end - 1].end};
}

#endif
