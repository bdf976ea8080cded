/* The kernels that fill a tensor: arange and random. */
#include "kernels/operands.cuh"

struct arange_job {
    operand result;
    int64_t count;
    rk_arange_args args;
};

KERNEL fill_arange(JOB(arange_job) job) {
    const int64_t i = thread_number();
    /* Not fused, so that it rounds as the formula is written. */
    if (i < job.count) job.result.store(i, job.args.first + __dmul_rn(double(i), job.args.step));
}

static rk_status arange(rk_stream *stream, const rk_task *task) {
    const rk_tensor *result = task->out[0];
    const arange_job job = {operand::of(result), rk_count(result), args_of<rk_arange_args>(task)};
    return launch_each(stream, fill_arange, job, job.count);
}

using words = pack<uint32_t, 4>;

/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): four random words for each counter. */
static DEVICE words philox(uint64_t key, uint64_t low, uint64_t high) {
    uint32_t a = low, b = low >> 32, c = high, d = high >> 32, left = key, right = key >> 32;
    for (int round = 0; round < 10; round++, left += 0x9e3779b9, right += 0xbb67ae85) {
        const uint64_t first = uint64_t(0xd2511f53) * a, second = uint64_t(0xcd9e8d57) * c;
        a = uint32_t(second >> 32) ^ b ^ left;
        b = uint32_t(second);
        c = uint32_t(first >> 32) ^ d ^ right;
        d = uint32_t(first);
    }
    return {{a, b, c, d}};
}

/* In [0, 1), with as many of the word's bits as T holds exactly. */
template <class T> static DEVICE T fraction(uint32_t word) {
    return std::is_same_v<T, float> ? T(word >> 8) * T(0x1p-24) : T(word) * T(0x1p-32);
}

template <class T> struct random_job {
    operand result;
    int64_t count;
    rk_cuda_random state;
    rk_distribution distribution;
    T a, b;
    T top;                        /* the largest uniform value: rounding could otherwise reach b */
    uint64_t bound;               /* of the words that are a success, or of the integers */
    const rk_cuda_random *origin; /* of the state, in a recording */

    /* Box and Muller: a pair of words is a point, and its coordinates are two draws. */
    DEVICE T normal(const words &drawn, int j) const {
        const T angle = T(2 * M_PI) * fraction<T>(drawn.item[j & 2]);
        const T radius = sqrt(-2 * log(1 - fraction<T>(drawn.item[j | 1])));
        return a + b * radius * (j & 1 ? sin(angle) : cos(angle));
    }

    /* One word modulo a large bound would favour the low numbers, so it is stretched to two. */
    DEVICE uint64_t integer(const words &drawn, int j) const {
        if (bound <= uint64_t(1) << 24) return drawn.item[j] % bound;
        const words more = philox(drawn.item[j], drawn.item[j ^ 1], j);
        return (uint64_t(more.item[0]) << 32 | more.item[1]) % bound;
    }

    DEVICE T value(const words &drawn, int j) const {
        const T u = fraction<T>(drawn.item[j]);
        switch (distribution) {
        case RK_UNIFORM: return fmin(a + u * (b - a), top);
        case RK_NORMAL: return normal(drawn, j);
        case RK_LOG_NORMAL: return exp(normal(drawn, j));
        case RK_BERNOULLI: return drawn.item[j] < bound ? b : 0;
        case RK_INTEGERS: return a + T(integer(drawn, j));
        case RK_EXPONENTIAL: return -log1p(-u) / a;
        case RK_CAUCHY: return a + b * tan(T(M_PI) * (u - T(0.5)));
        default: return floor(log1p(-u) / a) + 1;
        }
    }
};

/* A thread's four elements lie a block's width apart, so that neighbours write together. */
template <class T> KERNEL fill_randomly(JOB(random_job<T>) job) {
    const rk_cuda_random origin = job.origin ? *job.origin : rk_cuda_random{0, 0};
    const words drawn =
        philox(origin.seed + job.state.seed, thread_number(), origin.fills + job.state.fills);
#pragma unroll
    for (int j = 0; j < 4; j++) {
        const int64_t i = (int64_t(blockIdx.x) * 4 + j) * THREADS + threadIdx.x;
        if (i < job.count) job.result.store(i, job.value(drawn, j));
    }
}

template <class T> static rk_status draw(rk_stream *stream, const rk_task *task) {
    const rk_random_args &args = args_of<rk_random_args>(task);
    const rk_distribution kind = args.distribution;
    random_job<T> job = {operand::of(task->out[0]),
                         rk_count(task->out[0]),
                         {},
                         kind,
                         T(kind == RK_GEOMETRIC ? log(args.a) : args.a),
                         T(args.b)};
    job.top = args.a < args.b ? std::fmax(std::nextafter(job.b, job.a), job.a) : T(INFINITY);
    job.bound = rk_truncate(kind == RK_BERNOULLI ? args.a * 0x1p32 : args.b);
    job.origin = rk_gpu_next_fill(stream->gpu, &job.state);
    return launch(stream, fill_randomly<T>, job, rk_ceil_div(job.count, 4 * THREADS));
}

RK_GPU_KERNEL(arange, arange)
RK_GPU_KERNEL(random, FOR_FLOATING_TYPE(draw))
