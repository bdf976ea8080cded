/* Running the steps of a plan whose values all have their memory. */
#ifndef RK_PLAN_STEPS_H
#define RK_PLAN_STEPS_H

#include "plan/plan.h"

typedef struct rk_run {
    bool backward;
    rk_generator *generator;
    bool accumulate;
    double scale;
} rk_run;

/* Runs one pass, step by step. A failure sets the program's `failed`. */
rk_status rk_plan_run_steps(rk_plan *plan, const rk_run *run);

/* The same, but from a recording where the device can make one. */
rk_status rk_plan_run(rk_plan *plan, const rk_run *run);

#endif
