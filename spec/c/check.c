#include "check.h"

#include <stdio.h>

enum { MOST_CASES = 256 };

static struct {
    const char *name;
    void (*run)(void);
} cases[MOST_CASES];
static int count, current, failures;

void check_add(const char *name, void (*run)(void)) {
    cases[count].name = name;
    cases[count++].run = run;
}

void check_failed(const char *file, int line, const char *condition) {
    failures++;
    printf("FAIL %s\n  %s:%d: %s\n  last error: %s\n", cases[current].name, file, line, condition,
           rk_last_error());
}

int main(void) {
    for (current = 0; current < count; current++) {
        const int before = failures;
        cases[current].run();
        if (failures > before) failures = before + 1;
    }
    printf("%d passed, %d failed\n", count - failures, failures);
    return failures > 0 || count == 0;
}
