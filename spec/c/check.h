/* The C tests' harness. A test program lists its cases with TEST and needs no main of its own. It
 * prints each failure, and ends with "N passed, N failed". */
#ifndef RK_SPEC_CHECK_H
#define RK_SPEC_CHECK_H

#include <rekindle/status.h>

#include <math.h>
#include <stdbool.h>
#include <string.h>

#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void) {                                    \
        check_add(#name, name);                                                                    \
    }                                                                                              \
    static void name(void)

/* Each of these ends the case if it fails. */
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            check_failed(__FILE__, __LINE__, #condition);                                          \
            return;                                                                                \
        }                                                                                          \
    } while (0)
#define CHECK_OK(call) CHECK((call) == RK_OK)
#define CHECK_NEAR(value, expected, tolerance) CHECK(fabs((value) - (expected)) <= (tolerance))
#define CHECK_FAILS(call, status, words) CHECK((call) == (status) && strstr(rk_last_error(), words))

void check_add(const char *name, void (*run)(void));
void check_failed(const char *file, int line, const char *condition);

#endif
