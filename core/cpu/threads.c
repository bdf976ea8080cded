/* The one place that starts OpenMP's threads. OpenBLAS shares the same runtime. */
#include "cpu/cpu.h"

#include <cblas.h>
#include <omp.h>
#include <rekindle/arithmetic.h>
#include <string.h>
#include <strings.h>

enum { MOST_THREADS = 1024, MOST_PIECES = 16, GRAINS_IN_PIECE = 8 };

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

typedef struct loop {
    int64_t count, shares, pieces; /* in each share */
    rk_range_fn *body;
    const void *context;
} loop;

static void run_piece(const loop *work, int64_t share, int64_t piece) {
    const int64_t all = work->shares * work->pieces, number = share * work->pieces + piece;
    const int64_t size = work->count / all, extra = work->count % all;
    const int64_t begin = number * size + rk_min(number, extra);
    work->body(work->context, begin, begin + size + (number < extra));
}

/* Starts every thread, even if some get no work. libgomp ends the threads that a smaller team
 * leaves out, and would have to create them again for the next loop. */
static void run_shares(const loop *work) {
#pragma omp parallel
    for (int share = omp_get_thread_num(); share < work->shares; share += omp_get_num_threads())
        run_piece(work, share, 0);
}

/* Work stealing. Each thread begins with its own share, which its cache is likeliest to hold. */
static void run_pieces(const loop *work) {
    int taken[MOST_THREADS];
    memset(taken, 0, work->shares * sizeof *taken);
#pragma omp parallel
    for (int64_t turn = 0; turn < work->shares; turn++) {
        const int64_t share = (omp_get_thread_num() + turn) % work->shares;
        while (__atomic_load_n(&taken[share], __ATOMIC_RELAXED) < work->pieces) {
            const int piece = __atomic_fetch_add(&taken[share], 1, __ATOMIC_RELAXED);
            if (piece < work->pieces) run_piece(work, share, piece);
        }
    }
}

static void run(int64_t count, int64_t cost, int64_t most_pieces, rk_range_fn *body,
                const void *context) {
    const int64_t grains = rk_truncate((double)count * (double)cost / RK_GRAIN);
    const int64_t wanted = rk_min(rk_min(count, grains), MOST_THREADS);
    const int64_t shares = wanted > 1 ? rk_min(wanted, rk_thread_count()) : 1;
    if (shares == 1) {
        if (count > 0) body(context, 0, count);
        return;
    }
    const int64_t pieces = rk_min(most_pieces, rk_min(count, grains / GRAINS_IN_PIECE) / shares);
    if (pieces > 1)
        run_pieces(&(loop){count, shares, pieces, body, context});
    else
        run_shares(&(loop){count, shares, 1, body, context});
}

void rk_parallel_for(int64_t count, int64_t cost, rk_range_fn *body, const void *context) {
    run(count, cost, 1, body, context);
}

void rk_balanced_for(int64_t count, int64_t cost, rk_range_fn *body, const void *context) {
    run(count, cost, MOST_PIECES, body, context);
}

/* ---- OpenBLAS ---- */

static rk_isa isa_of_kernels(void) {
    static const struct {
        const char *name;
        rk_isa isa;
    } cores[] = {
        {"Haswell", RK_ISA_AVX2},          {"Zen", RK_ISA_AVX2},
        {"SkylakeX", RK_ISA_AVX512},       {"Cooperlake", RK_ISA_AVX512},
        {"SapphireRapids", RK_ISA_AVX512},
    };
    for (int i = 0; i < RK_LENGTH(cores); i++)
        if (strcasecmp(openblas_get_corename(), cores[i].name) == 0) return cores[i].isa;
    return RK_ISA_BASELINE;
}

bool rk_blas_is_fast(rk_isa isa) {
    const int threading = openblas_get_parallel();
    return isa_of_kernels() >= isa &&
           (threading == OPENBLAS_OPENMP ||
            (threading == OPENBLAS_SEQUENTIAL && rk_thread_count() == 1));
}

void rk_blas_set_thread_count(int count) {
    if (openblas_get_parallel() == OPENBLAS_THREAD) openblas_set_num_threads(count);
}
