/* A C program that embeds LuaJIT can use the packages in several states at once. */
#include "check.h"

#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>

/* Fits y = slope * x. The default type and the generator must be the state's own. */
static const char script[] =
    "local meet, type, slope = ...\n"
    "package.path = '" RK_LUA_DIR "/?.lua;" RK_LUA_DIR "/?/init.lua;' .. package.path\n"
    "package.cpath = '" RK_LUA_LIB_DIR "/?.so;' .. package.cpath\n"
    "local nn, torch = require('nn'), require('torch')\n"
    "torch.setnumthreads(1)\n"
    "torch.setdefaulttensortype(type)\n"
    "torch.manualSeed(1)\n"
    "meet()\n"
    "local first, last, net = nn.Identity(), nn.Linear(1, 1), nn.DAG()\n"
    "net:connect(first, last)\n"
    "net:setInput(first):setOutput(last)\n"
    "local criterion = nn.MSECriterion()\n"
    "for _ = 1, 2000 do\n"
    "  local x = torch.randn(8, 1)\n"
    "  net:zeroGradParameters()\n"
    "  criterion:forward(net:forward(x), x * slope)\n"
    "  net:backward(x, criterion:backward(net.output, x * slope))\n"
    "  net:updateParameters(0.1)\n"
    "end\n"
    "assert(last.weight:type() == type)\n"
    "return last.weight[1][1], torch.random()\n";

typedef struct job {
    const char *type;
    double slope;
    pthread_barrier_t *barrier; /* NULL if the job runs alone */
    bool succeeded;
    double learned, next_draw;
} job;

/* Waits for the other state, the first time. */
static void arrive(job *self) {
    if (self->barrier) pthread_barrier_wait(self->barrier);
    self->barrier = NULL;
}

static int meet(lua_State *L) {
    arrive(lua_touserdata(L, lua_upvalueindex(1)));
    return 0;
}

static void *train(void *argument) {
    job *self = argument;
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_loadstring(L, script);
    lua_pushlightuserdata(L, self);
    lua_pushcclosure(L, meet, 1);
    lua_pushstring(L, self->type);
    lua_pushnumber(L, self->slope);
    self->succeeded = lua_pcall(L, 3, 2, 0) == 0;
    arrive(self); /* a failure must not leave the other waiting */
    if (self->succeeded) {
        self->learned = lua_tonumber(L, -2);
        self->next_draw = lua_tonumber(L, -1);
    } else {
        printf("%s\n", lua_tostring(L, -1));
    }
    lua_close(L);
    return NULL;
}

TEST(two_states_train_at_once_as_each_does_alone) {
    pthread_barrier_t barrier;
    CHECK(pthread_barrier_init(&barrier, NULL, 2) == 0);
    job jobs[] = {{"torch.FloatTensor", 3, &barrier}, {"torch.DoubleTensor", -2, &barrier}};
    pthread_t other;
    CHECK(pthread_create(&other, NULL, train, &jobs[1]) == 0);
    train(&jobs[0]);
    pthread_join(other, NULL);
    pthread_barrier_destroy(&barrier);

    for (int i = 0; i < 2; i++) {
        job alone = {jobs[i].type, jobs[i].slope};
        train(&alone);
        CHECK(jobs[i].succeeded && alone.succeeded);
        CHECK_NEAR(jobs[i].learned, jobs[i].slope, 1e-5);
        CHECK(jobs[i].learned == alone.learned && jobs[i].next_draw == alone.next_draw);
    }
}
