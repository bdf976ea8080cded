/* Linear algebra, under LAPACK's names. */
#include "ops/linalg.h"
#include "torch/native/module.h"

#include <string.h>

#define TENSOR(i) (args->tensor[i])
#define LETTER(i) (*args->text[i])

/* `choices` has two letters for each of the row's options. */
static rk_status check_options(const rkl_args *args, const char *choices) {
    for (int i = 0; *choices; i++, choices += 2)
        if (strlen(args->text[i]) != 1 || !memchr(choices, LETTER(i), 2))
            return rk_fail(RK_ERROR_ARGUMENT, "expected the option '%c' or '%c', got '%s'",
                           choices[0], choices[1], args->text[i]);
    return RK_OK;
}

#define FUNCTION(name, choices, call)                                                              \
    static rk_status name(const rkl_args *args) {                                                  \
        RK_TRY(check_options(args, choices));                                                      \
        return call;                                                                               \
    }

FUNCTION(gesv, "", rk_solve(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3)))
FUNCTION(gels, "", rk_least_squares(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3)))
FUNCTION(trtrs, "ULNTNU",
         rk_solve_triangular(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3), LETTER(0), LETTER(1),
                             LETTER(2)))
FUNCTION(inverse, "", rk_inverse(TENSOR(0), TENSOR(1)))
FUNCTION(potrf, "UL", rk_cholesky(TENSOR(0), TENSOR(1), LETTER(0)))
FUNCTION(potrs, "UL", rk_cholesky_solve(TENSOR(0), TENSOR(1), TENSOR(2), LETTER(0)))
FUNCTION(potri, "UL", rk_cholesky_inverse(TENSOR(0), TENSOR(1), LETTER(0)))
FUNCTION(pstrf, "UL",
         rk_pivoted_cholesky(TENSOR(0), TENSOR(1), TENSOR(2), LETTER(0), args->number[0]))
FUNCTION(symeig, "NVUL", rk_symmetric_eigen(TENSOR(0), TENSOR(1), TENSOR(2), LETTER(0), LETTER(1)))
FUNCTION(eig, "NV", rk_eigen(TENSOR(0), TENSOR(1), TENSOR(2), LETTER(0)))
FUNCTION(svd, "SA", rk_svd(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3), LETTER(0)))
FUNCTION(qr, "", rk_qr(TENSOR(0), TENSOR(1), TENSOR(2)))
FUNCTION(geqrf, "", rk_reflectors(TENSOR(0), TENSOR(1), TENSOR(2)))
FUNCTION(orgqr, "", rk_reflectors_expand(TENSOR(0), TENSOR(1), TENSOR(2)))
FUNCTION(ormqr, "LRNT",
         rk_reflectors_apply(TENSOR(0), TENSOR(1), TENSOR(2), TENSOR(3), LETTER(0), LETTER(1)))

/* Makes its own results, because a signature cannot ask for the Int tensor of the pivots. */
static rk_status pstrf_into_new(const rkl_args *args) {
    rkl_args whole = *args;
    whole.tensor[2] = TENSOR(0);
    whole.tensor[0] = rkl_new_like(args->L, TENSOR(0));
    whole.tensor[1] = rkl_new_tensor(args->L, rk_device_of(TENSOR(0)), RK_INT);
    return pstrf(&whole);
}

#define ROW(name, signature)                                                                       \
    { #name, signature, name, .place = RKL_FUNCTION }

static const rkl_row rows[] = {
    ROW(gesv, "out out tensor tensor"),
    ROW(gels, "out out tensor tensor"),
    ROW(trtrs, "out out tensor tensor text=U text=N text=N"),
    ROW(inverse, "out tensor"),
    ROW(potrf, "out tensor text=U"),
    ROW(potrs, "out tensor tensor text=U"),
    ROW(potri, "out tensor text=U"),
    ROW(pstrf, "self self tensor text=U number=-1"),
    {"pstrf", "tensor text=U number=-1", pstrf_into_new, .place = RKL_FUNCTION},
    ROW(symeig, "out out tensor text=N text=U"),
    ROW(eig, "out out tensor text=N"),
    ROW(svd, "out out out tensor text=S"),
    ROW(qr, "out out tensor"),
    ROW(geqrf, "out out tensor"),
    ROW(orgqr, "out tensor tensor"),
    ROW(ormqr, "out tensor tensor tensor text=L text=N"),
};
TORCH_ROWS(rows)
