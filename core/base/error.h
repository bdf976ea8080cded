/* Raising and passing on failures. */
#ifndef RK_BASE_ERROR_H
#define RK_BASE_ERROR_H

#include <rekindle/status.h>

enum { RK_MESSAGE_SIZE = 2048 }; /* the bytes of an error message; a longer one is cut */

/* Returns from the calling function if `call` fails. */
#define RK_TRY(call)                                                                               \
    do {                                                                                           \
        const rk_status tried = (call);                                                            \
        if (__builtin_expect(tried != RK_OK, 0)) return tried;                                     \
    } while (0)

/* Sets this thread's message and yields `status`. rk_last_error() may be among the arguments,
 * which is how a caller adds context. A macro, so that analysers see the status come back. */
#define rk_fail(status, ...) (rk_set_error(__VA_ARGS__), (status))

/* For the start of a public function: returns from it if any of the pointers is NULL. */
#define RK_REFUSE_NULL(...)                                                                        \
    do {                                                                                           \
        const void *const given[] = {__VA_ARGS__};                                                 \
        for (unsigned at = 0; at < sizeof given / sizeof *given; at++)                             \
            if (__builtin_expect(!given[at], 0)) {                                                 \
                rk_set_null_error(__func__, #__VA_ARGS__, at);                                     \
                return RK_ERROR_ARGUMENT;                                                          \
            }                                                                                      \
    } while (0)

/* Sets the message that a parameter is NULL. `names` lists the function's parameters, separated by
 * commas, and `index` picks one. */
__attribute__((cold)) void rk_set_null_error(const char *function, const char *names,
                                             unsigned index);

__attribute__((format(printf, 1, 2), cold)) void rk_set_error(const char *format, ...);

#endif
