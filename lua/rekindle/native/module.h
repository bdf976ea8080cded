/* rekindle.native: what the readers of data files need from C. types/rekindle describes it. */
#ifndef RK_REKINDLE_MODULE_H
#define RK_REKINDLE_MODULE_H

#include "binding/call.h"
#include "binding/objects.h"

/* Each adds its functions to the table on top of the stack. */
void rkl_open_spool(lua_State *L);
void rkl_open_watch(lua_State *L);
void rkl_open_csv(lua_State *L);

#endif
