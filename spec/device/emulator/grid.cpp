/* Runs a grid on the host. Each thread of a block is a coroutine that runs from one barrier to the
 * next. Threads and blocks go forward in one launch and backward in the next, so that code which
 * lacks a barrier gives wrong results. Code that skips one is stopped. */
#include "emulator.h"

#include <ucontext.h>

uint3 threadIdx, blockIdx;

namespace {

constexpr size_t STACK_BYTES = 128 << 10;

struct coroutine {
    void *state[5]; /* of __builtin_setjmp, which unlike swapcontext needs no system call */
    bool waiting;
};

coroutine scheduler, coroutines[MOST_THREADS], *running;
const std::function<void()> *body;

[[gnu::noipa]] void jump(coroutine *to) {
    __builtin_longjmp(to->state, 1);
}

[[gnu::noipa]] void change(coroutine *from, coroutine *to) {
    if (__builtin_setjmp(from->state) == 0) jump(to);
}

void serve() {
    for (coroutine *self = running;; (*body)()) change(self, &scheduler);
}

[[gnu::noipa]] void create(coroutine *made) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = malloc(STACK_BYTES), .ss_flags = 0, .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    running = made;
    if (__builtin_setjmp(scheduler.state) == 0) setcontext(&context);
}

/* Runs a thread on, and returns whether it stopped at a barrier. */
bool resume(unsigned thread) {
    coroutine *next = &coroutines[thread];
    if (!next->state[0] && !next->state[1]) create(next);
    threadIdx.x = thread;
    running = next;
    next->waiting = false;
    change(&scheduler, next);
    running = nullptr;
    return next->waiting;
}

void run_block(unsigned threads, bool backward) {
    const auto nth = [=](unsigned i) { return backward ? threads - 1 - i : i; };
    if (!resume(nth(0))) {
        /* With no barrier, the others need no stacks of their own. */
        for (unsigned i = 1; i < threads; i++) {
            threadIdx.x = nth(i);
            (*body)();
        }
        return;
    }
    for (bool waiting = true;; waiting = resume(nth(0))) {
        for (unsigned i = 1; i < threads; i++)
            require(resume(nth(i)) == waiting, "all threads of a block reach the same barriers");
        if (!waiting) return;
    }
}

} // namespace

void __syncthreads() {
    require(running, "all threads of a block reach the same barriers");
    running->waiting = true;
    change(running, &scheduler);
}

void run_grid(dim3 blocks, unsigned threads, const std::function<void()> &thread) {
    static bool backward;
    backward = !backward;
    body = &thread;
    const uint64_t count = uint64_t(blocks.x) * blocks.y;
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t block = backward ? count - 1 - i : i;
        blockIdx = {unsigned(block % blocks.x), unsigned(block / blocks.x), 0};
        run_block(threads, backward);
    }
}
