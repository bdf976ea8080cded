/* Short text that is put together piece by piece, for messages and captions. */
#ifndef RK_GRAPH_PHRASE_H
#define RK_GRAPH_PHRASE_H

#include <stdbool.h>

/* Starts zeroed. Text past its room is dropped, and "..." says so. */
typedef struct rk_phrase {
    int length;
    char text[640];
} rk_phrase;

__attribute__((format(printf, 2, 3))) void rk_phrase_add(rk_phrase *phrase, const char *format,
                                                         ...);

static inline bool rk_phrase_is_full(const rk_phrase *phrase) {
    return phrase->length == sizeof phrase->text - 1;
}

#endif
