/* The CUDA runtime. A stream's work is put off until something has to wait for it, so a missing
 * wait gives wrong results. New memory holds NaNs. */
#include "emulator.h"

#include <deque>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

struct CUgraph_st {
    std::vector<std::function<void()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
    int gpu;
    cudaGraph_t capture = nullptr;
    std::deque<std::function<void()>> pending;
    uint64_t done = 0;

    uint64_t queued() const {
        return done + pending.size();
    }

    void run_up_to(uint64_t count) {
        for (; done < count; done++) {
            pending.front()();
            pending.pop_front();
        }
    }
};

struct CUevent_st {
    int gpu;
    cudaStream_t stream = nullptr;
    uint64_t count = 0;

    void wait() const {
        if (stream) stream->run_up_to(count);
    }
};

namespace {

constexpr int GPUS = 2, PINNED = GPUS, PAGEABLE = -1;
constexpr size_t CAPACITY = size_t(1) << 30, LONGEST_QUEUE = 1024;

struct allocation {
    size_t bytes;
    int place;
};

/* Never destroyed, since tensors are freed until the very end. */
auto &allocations = *new std::map<const char *, allocation>;
auto &streams = *new std::vector<cudaStream_t>;
size_t used[GPUS + 1];
std::recursive_mutex mutex;
thread_local int current;

#define LOCKED const std::lock_guard lock(mutex)

int place_of(const void *data, size_t bytes) {
    const char *start = static_cast<const char *>(data);
    auto found = allocations.upper_bound(start);
    if (found == allocations.begin()) return PAGEABLE;
    const char *end = (--found)->first + found->second.bytes;
    require(start >= end || start + bytes <= end, "an access stays within its allocation");
    return start < end ? found->second.place : PAGEABLE;
}

cudaError_t allocate(void **data, size_t bytes, int place) {
    LOCKED;
    if (bytes > CAPACITY - used[place] || posix_memalign(data, 256, bytes) != 0)
        return cudaErrorMemoryAllocation;
    allocations[static_cast<char *>(memset(*data, 0xff, bytes))] = {bytes, place};
    used[place] += bytes;
    return cudaSuccess;
}

cudaError_t release(void *data, int place) {
    LOCKED;
    auto found = allocations.find(static_cast<char *>(data));
    require(found != allocations.end() && found->second.place == place, "free what was allocated");
    used[place] -= found->second.bytes;
    allocations.erase(found);
    free(data);
    return cudaSuccess;
}

} // namespace

void enqueue(cudaStream_t stream, std::function<void()> work) {
    LOCKED;
    require(stream && stream->gpu == current, "work goes to a created stream of the current GPU");
    if (stream->capture) return stream->capture->work.push_back(std::move(work));
    stream->pending.push_back(std::move(work));
    if (stream->pending.size() > LONGEST_QUEUE) stream->run_up_to(stream->done + 1);
}

bool on_current_gpu(const void *data, size_t bytes) {
    LOCKED;
    return place_of(data, bytes) == current;
}

bool is_capturing() {
    LOCKED;
    return std::any_of(streams.begin(), streams.end(), [](cudaStream_t stream) {
        return stream->gpu == current && stream->capture;
    });
}

int major_capability() {
    const char *given = getenv("REKINDLE_EMULATED_MAJOR");
    return given ? atoi(given) : 9;
}

cudaError_t queue_grid(const cudaLaunchConfig_t *config, std::function<void()> thread) {
    const dim3 blocks = config->gridDim;
    const unsigned threads = config->blockDim.x;
    if (blocks.x < 1 || blocks.x > INT32_MAX || blocks.y < 1 || blocks.y > 65535 ||
        threads > MOST_THREADS)
        return cudaErrorInvalidConfiguration;
    enqueue(config->stream, [=] { run_grid(blocks, threads, thread); });
    return cudaSuccess;
}

/* ---- Devices ---- */

cudaError_t cudaGetLastError() {
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid argument";
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version) {
    return cudaRuntimeGetVersion(version);
}

cudaError_t cudaGetDeviceCount(int *count) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    *count = GPUS;
    return visible && !*visible ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
    require(gpu >= 0 && gpu < GPUS, "the GPU exists");
    current = gpu;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int gpu) {
    snprintf(properties->name, sizeof properties->name, "Emulated GPU %d", gpu + 1);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int) {
    *value = attribute == cudaDevAttrComputeCapabilityMajor ? major_capability() : 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) {
    return cudaErrorPeerAccessUnsupported;
}

/* ---- Streams and events ---- */

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned) {
    LOCKED;
    streams.push_back(*stream = new CUstream_st{current});
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    LOCKED;
    require(!stream->capture, "nothing waits for a stream under capture");
    stream->run_up_to(stream->queued());
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    LOCKED;
    for (cudaStream_t stream : streams)
        if (stream->gpu == current) cudaStreamSynchronize(stream);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) {
    *event = new CUevent_st{current};
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    LOCKED;
    require(event->gpu == stream->gpu, "an event is recorded on its own GPU");
    require(!stream->capture, "a capture stays within its stream");
    *event = {stream->gpu, stream, stream->queued()};
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    LOCKED;
    event->wait();
    return cudaSuccess;
}

/* Emulated time is a microsecond for each piece of work in the stream. */
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t stop) {
    LOCKED;
    require(start->stream && start->stream == stop->stream, "timed events are of one stream");
    require(stop->stream->done >= stop->count, "an event has passed before its time is read");
    *milliseconds = 1e-3F * static_cast<float>(stop->count - start->count);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
    LOCKED;
    require(!stream->capture, "a capture waits for nothing outside it");
    stream->pending.push_back([recorded = *event] { recorded.wait(); });
    return cudaSuccess;
}

/* ---- Graphs ---- */

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
    LOCKED;
    require(!stream->capture, "captures do not nest");
    require(mode == cudaStreamCaptureModeRelaxed, "a capture that may allocate is a relaxed one");
    stream->capture = new CUgraph_st;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    LOCKED;
    require(stream->capture, "a capture ends after it begins");
    *graph = std::exchange(stream->capture, nullptr);
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready, cudaGraph_t graph,
                                          unsigned long long) {
    *ready = new CUgraphExec_st{*graph};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
    for (const auto &work : ready->work) enqueue(stream, work);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
    delete ready;
    return cudaSuccess;
}

/* ---- Memory ---- */

cudaError_t cudaMalloc(void **data, size_t bytes) {
    return allocate(data, bytes, current);
}

cudaError_t cudaFree(void *data) {
    require(!is_capturing(), "nothing is freed during a capture");
    return release(data, current);
}

cudaError_t cudaHostAlloc(void **data, size_t bytes, unsigned) {
    return allocate(data, bytes, PINNED);
}

cudaError_t cudaFreeHost(void *data) {
    return release(data, PINNED);
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
    LOCKED;
    *available = CAPACITY - used[current];
    *total = CAPACITY;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *found, const void *data) {
    LOCKED;
    const int place = place_of(data, 1);
    found->type = place == PAGEABLE ? cudaMemoryTypeUnregistered
                  : place == PINNED ? cudaMemoryTypeHost
                                    : cudaMemoryTypeDevice;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
    LOCKED;
    require(place_of(to, bytes) == current || place_of(from, bytes) == current,
            "one side of a copy is on the stream's GPU");
    require(!stream->capture || place_of(to, bytes) == place_of(from, bytes),
            "a captured copy does not involve the host");
    enqueue(stream, [=] { memcpy(to, from, bytes); });
    return cudaSuccess;
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_gpu, const void *from, int from_gpu, size_t bytes,
                                cudaStream_t stream) {
    LOCKED;
    require(place_of(to, bytes) == to_gpu && place_of(from, bytes) == from_gpu,
            "a copy between GPUs names them");
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}
