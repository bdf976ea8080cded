/* The one place that starts OpenMP's threads. OpenBLAS shares the same runtime. */
#include "cpu/blas.h"

#include <rekindle/arithmetic.h>

#include <omp.h>

enum { MOST_THREADS = 1024 };

int rk_thread_count(void) {
    return omp_in_parallel() ? 1 : omp_get_max_threads();
}

rk_status rk_set_thread_count(int count) {
    if (count < 1 || count > MOST_THREADS)
        return rk_fail(RK_ERROR_ARGUMENT, "the number of threads must be 1 to %d, not %d",
                       MOST_THREADS, count);
    omp_set_num_threads(count);
    rk_blas_set_thread_count(count);
    return RK_OK;
}

/* The whole team always starts, even if some get nothing: libgomp ends the threads that a smaller
 * team leaves out, and would have to create them again for the next. */
static void run_team(int64_t count, int64_t wanted, rk_range_fn *body, const void *context) {
#pragma omp parallel
    {
        const int64_t parts = rk_min(wanted, omp_get_num_threads()), part = omp_get_thread_num();
        const int64_t share = count / parts, extra = count % parts;
        const int64_t begin = part * share + rk_min(part, extra);
        if (part < parts) body(context, begin, begin + share + (part < extra));
    }
}

void rk_parallel_for(int64_t count, int64_t cost, rk_range_fn *body, const void *context) {
    const int64_t wanted = rk_min(count, rk_truncate((double)count * (double)cost / RK_GRAIN));
    if (wanted > 1 && rk_thread_count() > 1)
        run_team(count, wanted, body, context);
    else if (count > 0)
        body(context, 0, count);
}
