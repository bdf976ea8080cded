/* Growing arrays, hash tables and tries. */
#include "pipeline.h"

#include <stdlib.h>

static void *must_have(pipeline *owner, void *memory) {
    if (memory) return memory;
    luaL_error(owner->L, "not enough memory");
    __builtin_unreachable();
}

void grow(pipeline *owner, buffer *array, size_t size) {
    const size_t capacity = size + size / 2 + 64;
    array->data = must_have(owner, realloc(array->data, capacity));
    array->capacity = capacity;
}

/* Doubles the room. A table is at most half full, so that a failed search ends soon. */
static void rehash(pipeline *owner, map *table) {
    map larger = {.count = table->count, .bits = table->entries ? table->bits + 1 : 4};
    larger.entries = must_have(owner, calloc((size_t)1 << larger.bits, sizeof(entry)));
    for (size_t i = 0; table->entries && i < (size_t)1 << table->bits; i++) {
        const entry old = table->entries[i];
        if (old.key) *map_slot(&larger, old.key) = old;
    }
    free(table->entries);
    *table = larger;
}

entry *map_add(pipeline *owner, map *table, uint32_t first, uint32_t second) {
    if (!table->entries || table->count >= 1U << (table->bits - 1)) rehash(owner, table);
    const uint64_t key = map_key(first, second);
    entry *slot = map_slot(table, key);
    if (slot->key) return slot;
    table->count++;
    *slot = (entry){key, NONE, NONE};
    return slot;
}

void trie_add(pipeline *owner, map *trie, text word, uint32_t id) {
    uint32_t node = 0;
    for (size_t at = 0; at < word.length;) {
        entry *edge = map_add(owner, trie, node, next_character(word.bytes, &at));
        if (edge->value == NONE) edge->value = trie->count;
        if (at == word.length) edge->id = id;
        node = edge->value;
    }
}

const entry *trie_find(const map *trie, uint32_t node, text word) {
    const entry *edge = NULL;
    for (size_t at = 0; at < word.length; node = edge->value) {
        edge = map_find(trie, node, next_character(word.bytes, &at));
        if (!edge) return NULL;
    }
    return edge;
}

uint32_t trie_longest(const map *trie, uint32_t node, text input, size_t *at) {
    uint32_t id = NONE;
    for (size_t next = *at; next < input.length;) {
        const entry *edge = map_find(trie, node, next_character(input.bytes, &next));
        if (!edge) break;
        if (edge->id != NONE) id = edge->id, *at = next;
        node = edge->value;
    }
    return id;
}
