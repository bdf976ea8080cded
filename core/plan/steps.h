/* Running the steps of a plan whose values all have their memory. */
#ifndef RK_PLAN_STEPS_H
#define RK_PLAN_STEPS_H

#include "plan/plan.h"

typedef struct rk_run {
    rk_generator *generator;
    bool accumulate;
    double scale;
} rk_run;

/* Runs the steps from `first` up to `end`. A failure sets the program's `failed`. */
rk_status rk_plan_run_steps(rk_plan *plan, int first, int end, const rk_run *run);

#endif
