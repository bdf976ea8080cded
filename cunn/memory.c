/* GPU memory, through a cache, and pinned host memory.
 *
 * A block goes back to the pool while queued work may still use it. That is safe on one stream,
 * whose later work comes after; with several, they are joined before the pool is drawn on again. */
#include "gpu.h"

static double mebibytes(size_t bytes) {
    return (double)bytes / (1 << 20);
}

static void give_back(void *data) {
    /* After a failure here the GPU is lost, and its next use says so. */
    if (cudaDeviceSynchronize() != cudaSuccess || cudaFree(data) != cudaSuccess) cudaGetLastError();
}

static void give_back_unused(rk_gpu *gpu) {
    for (void *segment = NULL; (segment = rk_gpu_pool_remove_segment(&gpu->pool));)
        give_back(segment);
}

static rk_status out_of_memory(const rk_gpu *gpu, size_t bytes) {
    size_t available = 0, total = 0;
    RK_CUDA_TRY(cudaMemGetInfo(&available, &total));
    const int64_t live = __atomic_load_n(&gpu->device.live_bytes, __ATOMIC_RELAXED);
    return rk_fail(RK_ERROR_MEMORY,
                   "out of memory on %s: cannot allocate %zu bytes (%.1f MiB); of its %.1f MiB, "
                   "tensors hold %.1f, the cache %.1f, and %.1f are free",
                   gpu->name, bytes, mebibytes(bytes), mebibytes(total), mebibytes((size_t)live),
                   mebibytes(gpu->pool.unused_bytes), mebibytes(available));
}

static rk_status take_from_driver(void **data, size_t bytes) {
    RK_CUDA_TRY(cudaMalloc(data, bytes));
    return RK_OK;
}

static rk_status take_from_pool(rk_gpu *gpu, void **data, size_t bytes) {
    if (gpu->released && gpu->stream_count > 1) RK_TRY(rk_gpu_join_streams(gpu));
    gpu->released = false;
    RK_TRY(rk_gpu_pool_take(&gpu->pool, data, bytes));
    if (*data) return RK_OK;
    const size_t size = rk_gpu_pool_segment_size(bytes);
    void *segment = NULL;
    if (take_from_driver(&segment, size) != RK_OK) {
        RK_TRY(rk_cuda_check_not_recording());
        give_back_unused(gpu);
        RK_TRY(take_from_driver(&segment, size));
    }
    const rk_status status = rk_gpu_pool_add_segment(&gpu->pool, segment, size);
    if (status == RK_OK) return rk_gpu_pool_take(&gpu->pool, data, bytes);
    give_back(segment);
    return status;
}

rk_status rk_gpu_allocate(rk_device *device, void **data, size_t bytes) {
    rk_gpu *gpu = rk_gpu_of(device);
    RK_ENTERED(stream);
    RK_TRY(rk_stream_enter(&stream, rk_gpu_place(gpu)));
    const rk_status status =
        rk_cuda_plugin.caching ? take_from_pool(gpu, data, bytes) : take_from_driver(data, bytes);
    return status == RK_ERROR_MEMORY ? out_of_memory(gpu, bytes) : status;
}

/* With the cache on it makes no CUDA call, so a finalizer may run at any time. */
void rk_gpu_release(rk_device *device, void *data, size_t bytes) {
    (void)bytes;
    if (rk_recording_holds(data)) return;
    rk_gpu *gpu = rk_gpu_of(device);
    pthread_mutex_lock(&gpu->lock);
    if (rk_cuda_plugin.caching)
        rk_gpu_pool_put_back(&gpu->pool, data);
    else if (cudaSetDevice(gpu->number) == cudaSuccess)
        give_back(data);
    gpu->released = true;
    pthread_mutex_unlock(&gpu->lock);
}

static void drop_scratch(rk_stream *stream) {
    if (stream->scratch)
        rk_gpu_release(&stream->gpu->device, stream->scratch, stream->scratch_bytes);
    stream->scratch = NULL;
    stream->scratch_bytes = 0;
    __atomic_add_fetch(&stream->scratch_changes, 1, __ATOMIC_RELAXED);
}

rk_status rk_stream_scratch(rk_stream *stream, void **data, size_t bytes) {
    if (bytes > stream->scratch_bytes) {
        void *larger = NULL;
        drop_scratch(stream);
        RK_TRY(rk_gpu_allocate(&stream->gpu->device, &larger, bytes));
        stream->scratch = larger;
        stream->scratch_bytes = bytes;
    }
    *data = stream->scratch;
    return RK_OK;
}

void rk_gpu_trim(rk_device *device) {
    rk_gpu *gpu = rk_gpu_of(device);
    pthread_mutex_lock(&gpu->lock);
    for (int i = 0; i < gpu->stream_count; i++) drop_scratch(&gpu->stream[i]);
    if (gpu->stream_count > 0 && cudaSetDevice(gpu->number) == cudaSuccess) give_back_unused(gpu);
    pthread_mutex_unlock(&gpu->lock);
}

rk_status rk_cuda_memory(int number, size_t *available, size_t *total) {
    RK_ENTERED(stream);
    RK_TRY(rk_stream_enter(&stream, rk_gpu_place(&rk_gpus[number])));
    RK_CUDA_TRY(cudaMemGetInfo(available, total));
    *available += stream->gpu->pool.unused_bytes;
    return RK_OK;
}

rk_status rk_pinned_allocate(rk_device *device, void **data, size_t bytes) {
    (void)device;
    RK_ENTERED(stream);
    RK_TRY(rk_stream_enter(&stream, *rk_cuda_here()));
    const cudaError_t result = cudaHostAlloc(data, bytes, cudaHostAllocPortable);
    const rk_status status = rk_cuda_check(result, "cudaHostAlloc");
    if (status != RK_ERROR_MEMORY) return status;
    return rk_fail(status, "out of memory: cannot pin %zu bytes of the host's", bytes);
}

/* A copy on any GPU may still be using the memory. */
void rk_pinned_release(rk_device *device, void *data, size_t bytes) {
    (void)device, (void)bytes;
    rk_cuda_begin_wait();
    for (int i = 0; i < rk_cuda_plugin.count; i++)
        if (__atomic_load_n(&rk_gpus[i].stream_count, __ATOMIC_RELAXED) > 0 &&
            cudaSetDevice(i) == cudaSuccess)
            cudaDeviceSynchronize();
    cudaFreeHost(data);
    rk_cuda_end_wait();
    cudaGetLastError();
}
