/* The last step, which turns a word into tokens: WordPiece, WordLevel, BPE or Unigram. */
#include "pipeline.h"

#include <math.h>
#include <string.h>

uint32_t token_id(const model *self, text token) {
    const entry *found = trie_find(&self->trie, 0, token);
    return found ? found->id : NONE;
}

/* Reads `tokens`, a table from ids to texts or, if `is_list`, a list of texts. Of two equal texts
 * in a list, the later counts. */
static void read_vocabulary(pipeline *owner, lua_State *L, bool is_list) {
    model *self = &owner->model;
    size_t length = 0;
    lua_getfield(L, -1, "tokens");
    luaL_checktype(L, -1, LUA_TTABLE);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        const uint32_t id = lua_tointeger(L, -2) - is_list;
        const text token = check_text(L, -1);
        trie_add(owner, &self->trie, token, id);
        entry *spelling = map_add(owner, &self->spellings, 0, id);
        spelling->value = length, spelling->id = token.length;
        uint8_t *spelled = reserve(owner, &self->spelled, length + token.length + 1);
        memcpy(spelled + length, token.bytes, token.length);
        length += token.length;
    }
    lua_pop(L, 1);

    self->unknown = number_field(L, "unknown");
    const text prefix = text_field(L, "prefix");
    const entry *continuation = trie_find(&self->trie, 0, prefix);
    self->continuation = prefix.length == 0 ? 0 : continuation ? continuation->value : NONE;
    const bool falls_back = flag_field(L, "byte_fallback");
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        const text token = {(const uint8_t *)name, snprintf(name, sizeof name, "<0x%02X>", byte)};
        self->byte_tokens[byte] = falls_back ? token_id(self, token) : NONE;
    }
}

static uint32_t unknown_token(pipeline *owner) {
    if (owner->model.unknown == NONE)
        luaL_error(owner->L, "the text has a character that the tokenizer has no token for");
    return owner->model.unknown;
}

static bool has_byte_tokens(const model *self, text word) {
    for (size_t i = 0; i < word.length; i++)
        if (self->byte_tokens[word.bytes[i]] == NONE) return false;
    return true;
}

/* WordPiece and WordLevel */

static void set_up_words(step *self, lua_State *L) {
    read_vocabulary(self->owner, L, false);
    self->owner->model.longest_word = number_field(L, "longest_word");
}

static void word_level(step *self, text word) {
    const uint32_t id = token_id(&self->owner->model, word);
    emit(self->owner, id == NONE ? unknown_token(self->owner) : id, word, 0, word.length);
}

/* Takes the longest piece each time. A word that is too long, or cannot be covered, is unknown. */
static void word_piece(step *self, text word) {
    pipeline *owner = self->owner;
    const model *pieces = &owner->model;
    const size_t first = owner->count;
    size_t characters = 0, end = 0;
    for (size_t i = 0; i < word.length; i++) characters += !U8_IS_TRAIL(word.bytes[i]);
    while (end < word.length && characters <= pieces->longest_word) {
        const size_t start = end;
        const uint32_t id =
            trie_longest(&pieces->trie, start ? pieces->continuation : 0, word, &end);
        if (id == NONE) break;
        emit(owner, id, word, start, end);
    }
    if (end == word.length) return;
    owner->count = first;
    emit(owner, unknown_token(owner), word, 0, word.length);
}

/* Byte-pair encoding */

static void set_up_bpe(step *self, lua_State *L) {
    model *bpe = &self->owner->model;
    read_vocabulary(self->owner, L, false);
    bpe->suffix = text_field(L, "suffix");
    bpe->must_cover = flag_field(L, "must_cover");
    bpe->fuses_unknown = flag_field(L, "fuse_unk");
    bpe->ignores_merges = flag_field(L, "ignore_merges");
    lua_getfield(L, -1, "merges"); /* three ids for each: left, right and merged */
    for (int rank = 0; rank < (int)lua_objlen(L, -1) / 3; rank++) {
        for (int i = 1; i <= 3; i++) lua_rawgeti(L, -i, 3 * rank + i);
        entry *merge =
            map_add(self->owner, &bpe->merges, lua_tointeger(L, -3), lua_tointeger(L, -2));
        merge->value = rank, merge->id = lua_tointeger(L, -1);
        lua_pop(L, 3);
    }
    lua_pop(L, 1);
}

/* A token of the word so far, in a linked list. */
typedef struct symbol {
    uint32_t id, start, end, previous, next;
    uint32_t rank,
        merged; /* of its merge with the next symbol; the rank is NONE if there is none */
} symbol;

/* Fills the scratch buffer with the word's symbols before any merge, and returns their count. A
 * character without a token is left out if the model has no unknown token, as Hugging Face does. */
static size_t first_symbols(pipeline *owner, text word) {
    const model *bpe = &owner->model;
    symbol *symbols = reserve(owner, &owner->scratch, word.length * sizeof *symbols);
    size_t count = 0;
    bool follows_unknown = false;
    for (size_t start = 0, end = 0; start < word.length; start = end) {
        const uint32_t node = start ? bpe->continuation : 0;
        const entry *edge = map_find(&bpe->trie, node, next_character(word.bytes, &end));
        if (edge && end == word.length && bpe->suffix.length > 0)
            edge = trie_find(&bpe->trie, edge->value, bpe->suffix);
        const bool can_fuse = follows_unknown && bpe->fuses_unknown;
        follows_unknown = false;
        if (edge && edge->id != NONE) {
            symbols[count++] = (symbol){edge->id, start, end};
        } else if (has_byte_tokens(bpe, slice(word, start, end))) {
            for (size_t i = start; i < end; i++)
                symbols[count++] = (symbol){bpe->byte_tokens[word.bytes[i]], i, i + 1};
        } else if (bpe->unknown != NONE || bpe->must_cover) {
            if (can_fuse)
                symbols[count - 1].end = end;
            else
                symbols[count++] = (symbol){unknown_token(owner), start, end};
            follows_unknown = true;
        }
    }
    return count;
}

/* A binary heap of possible merges, each a rank above the index of its left symbol. */
typedef struct heap {
    uint64_t *items;
    size_t count;
} heap;

static inline void heap_push(heap *self, uint64_t item) {
    size_t at = self->count++;
    for (; at > 0 && self->items[(at - 1) / 2] > item; at = (at - 1) / 2)
        self->items[at] = self->items[(at - 1) / 2];
    self->items[at] = item;
}

static inline uint64_t heap_pop(heap *self) {
    uint64_t *items = self->items;
    const uint64_t least = items[0], last = items[--self->count];
    size_t at = 0;
    for (size_t child = 1; child < self->count; at = child, child = 2 * at + 1) {
        child += items[child + 1] < items[child]; /* items[count] is still `last` */
        if (items[child] >= last) break;
        items[at] = items[child];
    }
    items[at] = last;
    return least;
}

static inline void find_merge(const model *bpe, symbol *symbols, uint32_t at, heap *queue) {
    symbol *left = &symbols[at];
    const entry *merge =
        left->next == NONE ? NULL : map_find(&bpe->merges, left->id, symbols[left->next].id);
    left->rank = merge ? merge->value : NONE;
    if (!merge) return;
    left->merged = merge->id;
    heap_push(queue, (uint64_t)left->rank << 32 | at);
}

/* Makes the merge of the lowest rank, and the leftmost of those, until none is left. */
static void merge_all(pipeline *owner, symbol *symbols, uint32_t count) {
    const model *bpe = &owner->model;
    /* A merge takes one item from the heap and adds at most two. */
    heap queue = {reserve(owner, &owner->queue, 2 * sizeof(uint64_t) * count)};
    for (uint32_t i = 0; i < count; i++) {
        symbols[i].previous = i > 0 ? i - 1 : NONE;
        symbols[i].next = i + 1 < count ? i + 1 : NONE;
        find_merge(bpe, symbols, i, &queue);
    }
    while (queue.count > 0) {
        const uint64_t item = heap_pop(&queue);
        const uint32_t at = (uint32_t)item;
        symbol *left = &symbols[at];
        if (left->rank != item >> 32) continue; /* one of the two has merged since */
        symbol *right = &symbols[left->next];
        left->id = left->merged, left->end = right->end, left->next = right->next;
        right->rank = NONE;
        if (left->next != NONE) symbols[left->next].previous = at;
        if (left->previous != NONE) find_merge(bpe, symbols, left->previous, &queue);
        find_merge(bpe, symbols, at, &queue);
    }
}

/* Emits a word's tokens by merging `width` symbols at a time, which takes linear time and stays in
 * the processor's cache. A window starts with the last token taken from the one before. If it
 * makes that token again, then no merge of the whole word would cross a border between two of the
 * tokens, so they are right. If it does not, this returns false. */
static bool merge_in_windows(pipeline *owner, text word, size_t count, size_t width) {
    const symbol *unmerged = owner->scratch.data;
    symbol *window = reserve(owner, &owner->window, width * sizeof *window);
    symbol last = {.end = NONE};
    for (size_t first = 0; first < count;) {
        const bool is_final = first + width >= count;
        const size_t length = is_final ? count - first : width;
        memcpy(window, unmerged + first, length * sizeof *window);
        merge_all(owner, window, length);
        const bool overlaps = last.end != NONE;
        if (overlaps && window[0].end != last.end) return false;
        /* The tokens near a window's end may change with what follows. */
        const uint32_t limit = is_final ? NONE : width - width / 8;
        uint32_t taken = 0;
        for (uint32_t at = overlaps ? window[0].next : 0; at != NONE; at = window[at].next) {
            if (window[at].next > limit) break;
            last = window[taken = at];
            emit(owner, last.id, word, last.start, last.end);
        }
        if (is_final) break;
        if (taken == 0) return false;
        first += taken;
    }
    return true;
}

/* The rank of the merge of two tokens above the token that it makes, or all ones. */
static inline uint64_t ranked_merge(const model *bpe, uint32_t left, uint32_t right) {
    const entry *merge = map_find(&bpe->merges, left, right);
    return merge ? (uint64_t)merge->value << 32 | merge->id : UINT64_MAX;
}

enum { SHORT_WORD = 32 };

/* Emits the tokens of a short word, where a scan finds each merge faster than a heap does. */
static void merge_by_scanning(pipeline *owner, text word, uint32_t count) {
    const model *bpe = &owner->model;
    symbol *symbols = owner->scratch.data;
    uint64_t merges[SHORT_WORD];
    for (uint32_t i = 0; i < count; i++) {
        symbols[i].previous = i - 1, symbols[i].next = i + 1;
        merges[i] =
            i + 1 < count ? ranked_merge(bpe, symbols[i].id, symbols[i + 1].id) : UINT64_MAX;
    }
    while (true) {
        uint64_t least = UINT64_MAX; /* a rank above an index */
        for (uint32_t i = 0; i < count; i++) {
            const uint64_t item = merges[i] >> 32 << 32 | i;
            least = item < least ? item : least;
        }
        if (least >> 32 == NONE) break;
        const uint32_t at = (uint32_t)least;
        symbol *left = &symbols[at];
        const symbol *right = &symbols[left->next];
        left->id = (uint32_t)merges[at];
        merges[at] = merges[left->next] = UINT64_MAX;
        left->end = right->end, left->next = right->next;
        if (at > 0)
            merges[left->previous] = ranked_merge(bpe, symbols[left->previous].id, left->id);
        if (left->next == count) continue;
        symbols[left->next].previous = at;
        merges[at] = ranked_merge(bpe, left->id, symbols[left->next].id);
    }
    for (uint32_t at = 0; at < count; at = symbols[at].next)
        emit(owner, symbols[at].id, word, symbols[at].start, symbols[at].end);
}

static void byte_pairs(step *self, text word) {
    enum { FIRST_WIDTH = 256 };
    pipeline *owner = self->owner;
    const uint32_t whole = owner->model.ignores_merges ? token_id(&owner->model, word) : NONE;
    if (whole != NONE) {
        emit(owner, whole, word, 0, word.length);
        return;
    }
    const size_t count = first_symbols(owner, word), before = owner->count;
    if (count <= SHORT_WORD) {
        merge_by_scanning(owner, word, count);
        return;
    }
    for (size_t width = FIRST_WIDTH; !merge_in_windows(owner, word, count, width); width *= 4)
        owner->count = before;
}

/* Unigram */

static void set_up_unigram(step *self, lua_State *L) {
    enum { UNKNOWN_PENALTY = 10 };
    model *unigram = &self->owner->model;
    read_vocabulary(self->owner, L, true);
    const size_t count = unigram->spellings.count;
    double *scores = reserve(self->owner, &unigram->scores, count * sizeof *scores);
    double lowest = INFINITY;
    lua_getfield(L, -1, "scores");
    for (size_t id = 0; id < count; id++) {
        lua_rawgeti(L, -1, (int)id + 1);
        scores[id] = lua_tonumber(L, -1);
        lowest = fmin(lowest, scores[id]);
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
    unigram->unknown_score = lowest - UNKNOWN_PENALTY;
}

/* The best tokens for the word up to some byte: their score, and the last of them. */
typedef struct path {
    double score;
    uint32_t id, start;
    uint32_t next; /* on the best path of all, the end of the token that starts here */
} path;

static inline void offer(path *best, double score, uint32_t id, size_t start) {
    if (best->start == NONE || score > best->score) *best = (path){score, id, start};
}

/* Viterbi's algorithm. Fills the scratch buffer with the best path to each byte. */
static path *best_paths(pipeline *owner, text word) {
    const model *unigram = &owner->model;
    const double *scores = unigram->scores.data;
    path *paths = reserve(owner, &owner->scratch, (word.length + 1) * sizeof *paths);
    for (size_t i = 0; i <= word.length; i++) paths[i] = (path){.start = NONE};
    for (size_t start = 0, second = 0; start < word.length; start = second) {
        next_character(word.bytes, &second);
        const double so_far = paths[start].score;
        bool is_known = false;
        uint32_t node = 0;
        for (size_t end = start; end < word.length;) {
            const entry *edge = map_find(&unigram->trie, node, next_character(word.bytes, &end));
            if (!edge) break;
            node = edge->value;
            if (edge->id == NONE) continue;
            offer(&paths[end], so_far + scores[edge->id], edge->id, start);
            is_known |= end == second;
        }
        if (!is_known)
            offer(&paths[second], so_far + unigram->unknown_score, unigram->unknown, start);
    }
    for (size_t end = word.length; end > 0; end = paths[end].start)
        paths[paths[end].start].next = end;
    return paths;
}

static void emit_unknown(pipeline *owner, text word, size_t start, size_t end) {
    const model *unigram = &owner->model;
    const uint32_t id = token_id(unigram, slice(word, start, end));
    if (id == NONE && has_byte_tokens(unigram, slice(word, start, end))) {
        for (size_t i = start; i < end; i++)
            emit(owner, unigram->byte_tokens[word.bytes[i]], word, start, end);
    } else {
        emit(owner, id == NONE ? unknown_token(owner) : id, word, start, end);
    }
}

/* The likeliest tokens. Neighbouring unknown characters become one token. */
static void likeliest_tokens(step *self, text word) {
    pipeline *owner = self->owner;
    const uint32_t unknown = owner->model.unknown;
    const path *paths = best_paths(owner, word);
    for (size_t start = 0, end = 0; start < word.length; start = end) {
        end = paths[start].next;
        if (paths[end].id != unknown) {
            emit(owner, paths[end].id, word, start, end);
            continue;
        }
        while (end < word.length && paths[paths[end].next].id == unknown) end = paths[end].next;
        emit_unknown(owner, word, start, end);
    }
}

const step_kind model_kinds[] = {
    {"WordPiece", word_piece, set_up_words},
    {"WordLevel", word_level, set_up_words},
    {"BPE", byte_pairs, set_up_bpe},
    {"Unigram", likeliest_tokens, set_up_unigram},
    {NULL},
};
