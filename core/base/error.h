/* Raising and passing on failures. */
#ifndef RK_BASE_ERROR_H
#define RK_BASE_ERROR_H

#include <rekindle/status.h>

/* Returns from the calling function if `call` fails. */
#define RK_TRY(call)                                                                               \
    do {                                                                                           \
        const rk_status tried = (call);                                                            \
        if (__builtin_expect(tried != RK_OK, 0)) return tried;                                     \
    } while (0)

/* Sets this thread's message and yields `status`. rk_last_error() may be among the arguments,
 * which is how a caller adds context. A macro, so that analysers see the status come back. */
#define rk_fail(status, ...) (rk_set_error(__VA_ARGS__), (status))

__attribute__((format(printf, 1, 2), cold)) void rk_set_error(const char *format, ...);

#endif
