/* What is known of the OpenBLAS that was loaded, which the system chooses at run time. */
#ifndef RK_CPU_BLAS_H
#define RK_CPU_BLAS_H

#include "cpu/cpu.h"

/* Whether it can be expected to beat our own kernels for `isa` on large matrices. It cannot if it
 * has failed to recognise the processor, or if it does not share OpenMP's threads: its own would
 * compete with those, which spin for a while after each loop. */
bool rk_blas_is_fast(rk_isa isa);

/* Passes the limit on to a build that does not follow OpenMP's. */
void rk_blas_set_thread_count(int count);

#endif
