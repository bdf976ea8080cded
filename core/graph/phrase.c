#include "graph/phrase.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void rk_phrase_add(rk_phrase *phrase, const char *format, ...) {
    const int size = sizeof phrase->text;
    va_list arguments;
    va_start(arguments, format);
    const int added =
        vsnprintf(phrase->text + phrase->length, size - phrase->length, format, arguments);
    va_end(arguments);
    if (added < size - 1 - phrase->length) {
        phrase->length += added > 0 ? added : 0;
        return;
    }
    phrase->length = size - 1;
    memcpy(phrase->text + size - sizeof "...", "...", sizeof "...");
}
