/* Floating-point elements as they lie in memory: in packs of neighbours, and perhaps narrower than
 * they are used. */
#ifndef RK_CUNN_KERNELS_PACKS_CUH
#define RK_CUNN_KERNELS_PACKS_CUH

#include <cuda_bf16.h>
#include <initializer_list>

#include "kernels/launch.cuh"

/* The upper half of a float. Unlike CUDA's own class it has no arithmetic, so none is ever done at
 * this precision. It rounds to nearest even. */
struct bfloat16 {
    uint16_t bits;

    bfloat16() = default;
    DEVICE explicit bfloat16(float value) : bits(__nv_bfloat16_raw(__float2bfloat16_rn(value)).x) {}

    DEVICE explicit operator float() const {
        return rk_bfloat16_to_float(bits);
    }
};

/* What elements that are stored as S are computed in. */
template <class S> using widened = std::conditional_t<std::is_same_v<S, bfloat16>, float, S>;

/* Instantiates a function template for the stored type of the task's first input, and calls it. */
#define FOR_STORED_TYPE(function)                                                                  \
    [](rk_stream *stream, const rk_task *task) {                                                   \
        if (task->in[0]->dtype == RK_BFLOAT16) return function<bfloat16>(stream, task);            \
        return (task->type == RK_FLOAT ? function<float> : function<double>)(stream, task);        \
    }

/* Neighbouring elements, moved by one instruction. */
template <class T, int N> struct alignas(N * sizeof(T)) pack { T item[N]; };

/* The longest pack that one instruction moves. Double is not worth the further kernels. */
template <class S> constexpr int FULL_PACK = std::is_same_v<S, double> ? 1 : 16 / sizeof(S);

/* Whether each tensor, if it is there, starts where a pack of `length` may. */
static inline bool start_packs(int length, std::initializer_list<const rk_tensor *> tensors) {
    for (const rk_tensor *x : tensors)
        if (x && reinterpret_cast<uintptr_t>(rk_data(x)) % (length * rk_dtype_size(x->dtype)) != 0)
            return false;
    return true;
}

/* The values of a pack, in registers. */
template <class T, int N> struct several { T item[N]; };

/* A tensor's elements as packs of N. */
template <class S, int N> struct packs {
    using values = several<widened<S>, N>;

    pack<S, N> *data; /* NULL if it is absent */

    static packs of(const rk_tensor *x) {
        return {data_of<pack<S, N>>(x)};
    }

    DEVICE values load(int64_t i) const {
        const pack<S, N> stored = data[i];
        values some;
#pragma unroll
        for (int j = 0; j < N; j++) some.item[j] = widened<S>(stored.item[j]);
        return some;
    }

    DEVICE void store(int64_t i, const values &some) const {
        pack<S, N> stored;
#pragma unroll
        for (int j = 0; j < N; j++) stored.item[j] = S(some.item[j]);
        data[i] = stored;
    }
};

#endif
