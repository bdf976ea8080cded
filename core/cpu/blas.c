#include "cpu/blas.h"

#include <rekindle/arithmetic.h>

#include <cblas.h>
#include <strings.h>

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
