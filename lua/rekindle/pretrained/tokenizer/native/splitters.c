/* The steps that cut a text into pieces, and the cache of the pieces' tokens. */
#include "pipeline.h"

#define XXH_INLINE_ALL
#include <string.h>
#include <xxhash.h>

size_t end_of_spaces(text input, size_t at) {
    for (size_t next = at; at < input.length; at = next)
        if (!(classes_of(next_character(input.bytes, &next)) & SPACE)) break;
    return at;
}

size_t start_of_spaces(text input, size_t at, size_t limit) {
    for (size_t next = at; at > limit; at = next)
        if (!(classes_of(previous_character(input.bytes, &next)) & SPACE)) break;
    return at;
}

/* Patterns */

static void compile_regex(step *self, lua_State *L, text source) {
    enum { SMALL_STACK = 1 << 15, LARGE_STACK = 1 << 28 };
    const uint32_t flags = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    int code = 0;
    size_t offset = 0;
    self->regex = pcre2_compile(source.bytes, source.length, flags, &code, &offset, NULL);
    if (!self->regex) {
        uint8_t cause[256];
        pcre2_get_error_message(code, cause, sizeof cause);
        luaL_error(L, "a regular expression is not valid: %s", cause);
    }
    pcre2_jit_compile(self->regex, PCRE2_JIT_COMPLETE);
    pipeline *owner = self->owner;
    if (owner->match) return;
    owner->match = pcre2_match_data_create(1, NULL);
    owner->match_context = pcre2_match_context_create(NULL);
    owner->match_stack = pcre2_jit_stack_create(SMALL_STACK, LARGE_STACK, NULL);
    if (!owner->match || !owner->match_context) luaL_error(L, "not enough memory");
    pcre2_jit_stack_assign(owner->match_context, NULL, owner->match_stack);
}

void set_up_pattern(step *self, lua_State *L) {
    static const char *const names[] = {"number", "punctuation", "word", NULL};
    static const uint32_t classes[] = {NUMBER, PUNCTUATION, WORD};
    self->literal = text_field(L, "literal");
    if (flag_field(L, "regex"))
        compile_regex(self, L, text_field(L, "regex"));
    else if (self->literal.length == 0)
        self->classes = classes[choice_field(L, "class", names)];
}

static bool find_regex(step *self, text input, size_t from, span *match) {
    pipeline *owner = self->owner;
    const int code = pcre2_match(self->regex, input.bytes, input.length, from, PCRE2_NO_UTF_CHECK,
                                 owner->match, owner->match_context);
    if (code == PCRE2_ERROR_NOMATCH) return false;
    if (code < 0) {
        uint8_t cause[256];
        pcre2_get_error_message(code, cause, sizeof cause);
        luaL_error(owner->L, "the tokenizer's regular expression failed: %s", cause);
    }
    const size_t *found = pcre2_get_ovector_pointer(owner->match);
    *match = (span){found[0], found[1]};
    return true;
}

bool next_match(step *self, text input, span *match) {
    size_t from = match->end;
    if (self->regex) {
        const bool is_first = match->start == NONE;
        if (!find_regex(self, input, from, match)) return false;
        if (is_first || match->end > from) return true;
        /* An empty match where the last one ended does not count. */
        if (from == input.length) return false;
        next_character(input.bytes, &from);
        return find_regex(self, input, from, match);
    }
    if (self->classes) {
        from = find_class(input, from, self->classes);
        if (from == input.length) return false;
        *match = (span){from, from + U8_LENGTH(next_character(input.bytes, &(size_t){from}))};
        return true;
    }
    const text wanted = self->literal;
    for (; from + wanted.length <= input.length; from++) {
        if (input.bytes[from] != wanted.bytes[0]) continue;
        *match = (span){from, from + wanted.length};
        if (wanted.length == 1 || memcmp(input.bytes + from, wanted.bytes, wanted.length) == 0)
            return true;
    }
    return false;
}

/* Splitting at the matches of a pattern */

enum { REMOVED, ISOLATED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS };

static void set_up_split(step *self, lua_State *L) {
    static const char *const names[] = {"Removed",        "Isolated",   "MergedWithPrevious",
                                        "MergedWithNext", "Contiguous", NULL};
    set_up_pattern(self, L);
    self->variant = choice_field(L, "behavior", names);
    self->inverts = flag_field(L, "invert");
}

/* The piece that a split is gathering. */
typedef struct gathering {
    span piece;
    bool ends_with_match;
} gathering;

/* Takes the text up to `end`, which is a match or the gap before one. */
static inline void gather(step *self, text input, gathering *so_far, size_t end, bool is_match) {
    is_match ^= self->inverts;
    const bool was_match = so_far->ends_with_match;
    const bool joins = (self->variant == MERGED_WITH_PREVIOUS && is_match && !was_match) ||
                       (self->variant == MERGED_WITH_NEXT && was_match && !is_match) ||
                       (self->variant == CONTIGUOUS && was_match == is_match);
    if (!joins) {
        hand_on(self, slice(input, so_far->piece.start, so_far->piece.end));
        so_far->piece.start = self->variant == REMOVED && is_match ? end : so_far->piece.end;
    }
    so_far->piece.end = end;
    so_far->ends_with_match = is_match;
}

static void split(step *self, text input) {
    gathering so_far = {0};
    for (span match = {NONE, 0}; next_match(self, input, &match);) {
        if (match.start > so_far.piece.end) gather(self, input, &so_far, match.start, false);
        gather(self, input, &so_far, match.end, true);
    }
    if (input.length > so_far.piece.end) gather(self, input, &so_far, input.length, false);
    hand_on(self, slice(input, so_far.piece.start, so_far.piece.end));
}

/* Splitting into words */

static void set_up_words(step *self, lua_State *L) {
    self->classes = flag_field(L, "punctuation") ? SPACE | PUNCTUATION : SPACE;
}

/* Drops white space, and makes each punctuation mark a piece if the step looks for those. */
static void split_words(step *self, text input) {
    for (size_t start = 0, next = 0; start < input.length; start = next) {
        const size_t end = next = find_class(input, start, self->classes);
        hand_on(self, slice(input, start, end));
        if (end < input.length && !(classes_of(next_character(input.bytes, &next)) & SPACE))
            hand_on(self, slice(input, end, next));
    }
}

/* The length of the 's, 't, 'm, 'd, 're, 've or 'll that starts a text, or 0. */
static inline size_t contraction_length(text rest) {
    if (rest.bytes[0] != '\'' || rest.length < 2) return 0;
    const uint8_t first = rest.bytes[1], second = rest.length > 2 ? rest.bytes[2] : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
    return ((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l') ? 3
                                                                                                : 0;
}

/* Moves past ASCII letters, eight bytes at a time, so that a word's end costs no mispredicted
 * branch. It may stop early in the text's last seven bytes. */
static inline size_t skip_ascii_letters(text input, size_t at) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the first byte is the lowest");
    const uint64_t ones = 0x0101010101010101, tops = 0x80 * ones;
    for (uint64_t eight = 0; at + sizeof eight <= input.length; at += sizeof eight) {
        memcpy(&eight, input.bytes + at, sizeof eight);
        const uint64_t lower = (eight | 0x20 * ones) & ~tops;
        const uint64_t from_a = lower + (0x80 - 'a') * ones, past_z = lower + (0x7F - 'z') * ones;
        const uint64_t others = (eight | ~from_a | past_z) & tops;
        if (others) return at + __builtin_ctzll(others) / 8;
    }
    return at;
}

/* GPT-2's pieces: contractions; runs of letters, of numbers or of other signs, each with any one
 * space before it; and runs of white space, less their last character if more text follows. */
static void split_as_gpt2(step *self, text input) {
    enum { KIND = LETTER | NUMBER | SPACE };
    for (size_t start = 0, end = 0; start < input.length; start = end) {
        end += contraction_length(slice(input, start, input.length));
        if (end == start) {
            if (input.bytes[end] == ' ' && end + 1 < input.length) end++;
            const uint32_t kind = classes_of(next_character(input.bytes, &end)) & KIND;
            if (kind == LETTER) end = skip_ascii_letters(input, end);
            for (size_t next = end; end < input.length; end = next)
                if ((classes_of(next_character(input.bytes, &next)) & KIND) != kind) break;
            if (kind == SPACE && end < input.length) {
                size_t last = end;
                previous_character(input.bytes, &last);
                if (last > start) end = last;
            }
        }
        hand_on(self, slice(input, start, end));
    }
}

/* Added tokens, which are taken out before the model sees the text */

typedef struct added_token {
    uint32_t id;
    bool single_word, lstrip, rstrip, special;
} added_token;

static void set_up_added(step *self, lua_State *L) {
    const size_t count = lua_objlen(L, -1);
    added_token *tokens = reserve(self->owner, &self->table, count * sizeof *tokens);
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, -1, (int)i + 1);
        const text content = text_field(L, "content");
        tokens[i] = (added_token){number_field(L, "id"), flag_field(L, "single_word"),
                                  flag_field(L, "lstrip"), flag_field(L, "rstrip"),
                                  flag_field(L, "special")};
        trie_add(self->owner, &self->trie, content, i);
        if (content.length > 0) self->starts[content.bytes[0]] = true;
        lua_pop(L, 1);
    }
}

static bool touches_word(text input, size_t start, size_t end) {
    return (start > 0 && classes_of(previous_character(input.bytes, &start)) & WORD) ||
           (end < input.length && classes_of(next_character(input.bytes, &end)) & WORD);
}

static void split_added(step *self, text input) {
    size_t done = 0;
    for (size_t at = 0; at < input.length;) {
        size_t start = at;
        while (start < input.length && !self->starts[input.bytes[start]]) start++;
        at = start;
        const uint32_t index = trie_longest(&self->trie, 0, input, &at);
        if (index == NONE) {
            at++;
            continue;
        }
        const added_token *token = (const added_token *)self->table.data + index;
        if (token->special && !self->owner->matches_special) continue;
        if (token->single_word && touches_word(input, start, at)) continue;
        if (token->lstrip) start = start_of_spaces(input, start, done);
        if (start > done) hand_on(self, slice(input, done, start));
        done = token->rstrip ? end_of_spaces(input, at > done ? at : done) : at;
        emit(self->owner, token->id, input, start, done);
    }
    hand_on(self, slice(input, done, input.length));
}

/* The cache. It remembers what the later steps made of a word, in a record of 32-bit numbers: the
 * word's length and its count of tokens, its bytes, and the ids. A slot of the hash table holds
 * where a record starts, below some bits of the word's hash. A full cache forgets everything. */

enum { CACHE_SLOTS = 1 << 17, CACHE_ROOM = 1 << 21, LONGEST_CACHED = 1024 };

static void empty_cache(step *self, lua_State *L) {
    (void)L;
    const size_t size = CACHE_SLOTS * sizeof(uint32_t);
    memset(reserve(self->owner, &self->owner->cache_slots, size), 0, size);
    self->owner->cache_length = 1; /* so that only a free slot is 0 */
    self->owner->cache_count = 0;
}

/* Records the tokens from `first` on, and returns where the record starts, or 0. */
static uint32_t remember(step *self, text word, size_t first) {
    pipeline *owner = self->owner;
    const size_t count = owner->count - first, head = 1 + (word.length + 3) / 4;
    const size_t start = owner->cache_length, end = start + head + count;
    if (count > UINT16_MAX || end > CACHE_ROOM || ++owner->cache_count > CACHE_SLOTS / 2) {
        empty_cache(self, NULL);
        return 0;
    }
    uint32_t *record =
        (uint32_t *)reserve(owner, &owner->cache_words, end * sizeof *record) + start;
    owner->cache_length = end;
    record[0] = word.length << 16 | count;
    memcpy(record + 1, word.bytes, word.length);
    for (size_t i = 0; i < count; i++) record[head + i] = ((uint32_t *)owner->ids.data)[first + i];
    return start;
}

/* Emits a record's tokens if it is the word's. */
static inline bool recall(pipeline *owner, const uint32_t *record, text word) {
    if (record[0] >> 16 != word.length || memcmp(record + 1, word.bytes, word.length) != 0)
        return false;
    const size_t count = record[0] & UINT16_MAX, first = owner->count;
    const uint32_t *known = record + 1 + (word.length + 3) / 4;
    uint32_t *ids = reserve(owner, &owner->ids, (first + count) * sizeof *ids);
    if (count == 1) /* as most words are, and the loop costs more to enter */
        ids[first] = known[0];
    else
        for (size_t i = 0; i < count; i++) ids[first + i] = known[i];
    owner->count += count;
    return true;
}

static void use_cache(step *self, text word) {
    pipeline *owner = self->owner;
    if (!owner->wants_offsets) word.origins = NULL;
    if (word.origins || word.length > LONGEST_CACHED) {
        hand_on(self, word);
        return;
    }
    const uint64_t hash = XXH3_64bits(word.bytes, word.length);
    const uint32_t tag = (uint32_t)(hash >> 32) & -(uint32_t)CACHE_ROOM;
    uint32_t *slots = owner->cache_slots.data;
    size_t at = hash % CACHE_SLOTS;
    for (; slots[at]; at = (at + 1) % CACHE_SLOTS) {
        const uint32_t start = slots[at] ^ tag;
        if (start < CACHE_ROOM && recall(owner, (uint32_t *)owner->cache_words.data + start, word))
            return;
    }
    const size_t first = owner->count;
    hand_on(self, word);
    const uint32_t start = remember(self, word, first);
    if (start) slots[at] = tag | start;
}

const step_kind splitter_kinds[] = {
    {"split", split, set_up_split},    {"words", split_words, set_up_words},
    {"gpt2_words", split_as_gpt2},     {"added", split_added, set_up_added},
    {"cache", use_cache, empty_cache}, {NULL},
};
