/* Copies to, from and between GPUs. Only one that ends on the host waits for the GPU.
 *
 * The caller may reuse host memory at once, so uploads pass through a ring of pinned slots. Small
 * ones share a slot, and the host stops only if it gets a whole ring ahead. */
#include "gpu.h"

#include "base/heap.h"

#include <string.h>

enum { SLOTS = 4, SLOT_BYTES = 2 << 20, UPLOAD_ALIGNMENT = 256 };

typedef struct rk_staging {
    char *memory;
    cudaEvent_t emptied[SLOTS];
    int slot;
    size_t used;       /* of the slot */
    rk_stream *stream; /* the only one that copies from the slot, since it has one event */
} staging;

static rk_status start_staging(rk_gpu *gpu) {
    if (!gpu->staging) RK_TRY(RK_NEW(&gpu->staging, 1));
    staging *ring = gpu->staging;
    for (int i = 0; i < SLOTS; i++)
        if (!ring->emptied[i])
            RK_CUDA_TRY(cudaEventCreateWithFlags(&ring->emptied[i], cudaEventDisableTiming));
    void *memory = NULL;
    RK_CUDA_TRY(cudaHostAlloc(&memory, (size_t)SLOTS * SLOT_BYTES, cudaHostAllocDefault));
    ring->memory = memory;
    return RK_OK;
}

static rk_status upload_piece(rk_stream *stream, char *to, const char *from, size_t bytes) {
    staging *ring = stream->gpu->staging;
    if (ring->stream != stream || ring->used + bytes > SLOT_BYTES) {
        const int next = (ring->slot + 1) % SLOTS;
        if (ring->stream)
            RK_CUDA_TRY(cudaEventRecord(ring->emptied[ring->slot], ring->stream->handle));
        RK_CUDA_TRY(cudaEventSynchronize(ring->emptied[next]));
        ring->slot = next;
        ring->used = 0;
        ring->stream = stream;
    }
    char *staged = ring->memory + (size_t)ring->slot * SLOT_BYTES + ring->used;
    ring->used += (size_t)rk_ceil_div((int64_t)bytes, UPLOAD_ALIGNMENT) * UPLOAD_ALIGNMENT;
    memcpy(staged, from, bytes);
    RK_CUDA_TRY(cudaMemcpyAsync(to, staged, bytes, cudaMemcpyHostToDevice, stream->handle));
    return RK_OK;
}

static rk_status upload(rk_gpu *gpu, char *to, const char *from, size_t bytes) {
    RK_ENTERED(stream);
    RK_TRY(rk_stream_enter(&stream, rk_gpu_place(gpu)));
    if (!gpu->staging || !gpu->staging->memory) RK_TRY(start_staging(gpu));
    for (size_t done = 0; done < bytes; done += SLOT_BYTES) {
        const size_t piece = (size_t)rk_min(SLOT_BYTES, (int64_t)(bytes - done));
        RK_TRY(upload_piece(stream, to + done, from + done, piece));
    }
    return RK_OK;
}

/* Without direct access CUDA copies through the host, so a refusal is no failure. */
static void try_direct_access(rk_gpu *gpu, const rk_gpu *peer) {
    if (gpu->peers_tried >> peer->number & 1) return;
    gpu->peers_tried |= 1U << peer->number;
    if (cudaDeviceEnablePeerAccess(peer->number, 0) != cudaSuccess) cudaGetLastError();
}

static rk_status copy_between(rk_gpu *target, void *to, rk_gpu *source, const void *from,
                              size_t bytes) {
    const rk_cuda_place writer = rk_gpu_place(target), reader = rk_gpu_place(source);
    RK_TRY(rk_cuda_order(reader, writer));
    RK_ENTERED(stream);
    RK_TRY(rk_stream_enter(&stream, reader));
    try_direct_access(source, target);
    RK_CUDA_TRY(
        cudaMemcpyPeerAsync(to, target->number, from, source->number, bytes, stream->handle));
    rk_stream_leave(&stream);
    return rk_cuda_order(writer, reader);
}

rk_status rk_gpu_transfer_later(rk_device *to_device, void *to, rk_device *from_device,
                                const void *from, size_t bytes) {
    const rk_gpu *gpu = rk_gpu_of(to_device->is_host ? from_device : to_device);
    RK_ENTERED(stream);
    RK_TRY(rk_stream_enter(&stream, rk_gpu_place(gpu)));
    cudaStream_t handle = stream->handle;
    /* Into pageable memory, the call itself waits. */
    if (to_device->is_host) {
        rk_stream_leave(&stream);
        rk_cuda_begin_wait();
    }
    const cudaError_t result = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle);
    if (to_device->is_host) rk_cuda_end_wait();
    return rk_cuda_check(result, "cudaMemcpyAsync");
}

static bool is_pinned(const void *data) {
    struct cudaPointerAttributes found;
    const cudaError_t result = cudaPointerGetAttributes(&found, data);
    return rk_cuda_check(result, "cudaPointerGetAttributes") == RK_OK &&
           found.type == cudaMemoryTypeHost;
}

rk_status rk_gpu_transfer(rk_device *to_device, void *to, rk_device *from_device, const void *from,
                          size_t bytes) {
    if (to_device != from_device) RK_TRY(rk_cuda_check_not_recording());
    if (!to_device->is_host && !from_device->is_host && to_device != from_device)
        return copy_between(rk_gpu_of(to_device), to, rk_gpu_of(from_device), from, bytes);
    /* An upload larger than the ring must wait anyway, so from pinned memory it skips the ring. */
    const bool direct =
        from_device->is_host && bytes > (size_t)SLOTS * SLOT_BYTES && is_pinned(from);
    if (from_device->is_host && !direct) return upload(rk_gpu_of(to_device), to, from, bytes);
    RK_TRY(rk_gpu_transfer_later(to_device, to, from_device, from, bytes));
    if (to_device == from_device) return RK_OK;
    return rk_cuda_synchronize(rk_gpu_place(rk_gpu_of(direct ? to_device : from_device)));
}
