/* The part of nn.native that nn.compile uses. types/nn/native.lua describes it. */
#ifndef RK_NN_PROGRAM_H
#define RK_NN_PROGRAM_H

#include "binding/handle.h"
#include "plan/plan.h"

/* Adds the functions to the table on top of the stack. */
void rkl_add_program_functions(lua_State *L);

/* Pushes a table that lists the nodes, steps and memory of a plan. */
void rkl_push_plan(lua_State *L, const rk_plan *plan);

#endif
