/* An emulation of two GPUs, on which the plug-in's own sources run: its kernels, its allocator and
 * its calls to the CUDA runtime, cuBLAS and cuDNN, which are mocked from their documentation under
 * their real headers. It shows nothing about the hardware, the real libraries or speed. */
#ifndef RK_EMULATOR_EMULATOR_H
#define RK_EMULATOR_EMULATOR_H

#include "language.h"

#include <cstdio>
#include <cstdlib>

constexpr unsigned MOST_THREADS = 1024;

/* Stops the program if the plug-in breaks one of CUDA's rules. */
inline void require(bool holds, const char *rule) {
    if (holds) return;
    fprintf(stderr, "CUDA emulator: broken rule: %s\n", rule);
    abort();
}

/* Queues work on a stream of the current GPU. It runs as late as it may. */
void enqueue(cudaStream_t stream, std::function<void()> work);

/* Whether the bytes lie within one allocation on the current GPU. */
bool on_current_gpu(const void *data, size_t bytes);

#endif
