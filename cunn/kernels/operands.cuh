/* Operands of any element type and any strides. The type is a run-time tag, as on the CPU, so a
 * kernel is compiled for the three compute types only. */
#ifndef RK_CUNN_KERNELS_OPERANDS_CUH
#define RK_CUNN_KERNELS_OPERANDS_CUH

#include "kernels/packs.cuh"

/* As the CPU converts: a float loses its fraction, and a narrow integer wraps around. */
template <class To, class From> RK_INLINE To convert(From value) {
    if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>)
        return To(rk_truncate(double(value)));
    else
        return To(value);
}

struct operand {
    void *data; /* NULL if it is absent */
    rk_dtype dtype;

    static operand of(const rk_tensor *tensor) {
        return {rk_data(tensor), tensor ? tensor->dtype : RK_FLOAT};
    }

    template <class T> DEVICE T load(int64_t offset) const {
        switch (dtype) {
#define RK_DTYPE(tag, name, code, stored, block, kind, digits, compute, decode, encode)            \
    case tag:                                                                                      \
        return convert<T>(decode(static_cast<const stored *>(data)[offset]));
#include "tensor/dtypes.def"
        }
        return 0;
    }

    template <class T> DEVICE void store(int64_t offset, T value) const {
        switch (dtype) {
#define RK_DTYPE(tag, name, code, stored, block, kind, digits, compute, decode, encode)            \
    case tag:                                                                                      \
        static_cast<stored *>(data)[offset] = encode(convert<decltype(decode(stored()))>(value));  \
        break;
#include "tensor/dtypes.def"
        }
    }
};

struct offsets {
    int64_t of[RK_LOOP_OPERANDS];
};

/* An rk_loop in which each thread finds its own place. */
struct walk {
    int ndim;
    int64_t count;
    struct {
        divisor size;
        int64_t stride[RK_LOOP_OPERANDS];
    } axis[RK_MAX_DIMS];

    /* Leaves out the dimensions whose bits are set in `skipped`. */
    void plan(const rk_operands &operands, unsigned skipped) {
        rk_loop loop;
        rk_loop_plan(&loop, operands, skipped, false);
        ndim = loop.ndim;
        count = loop.count;
        for (int d = 0; d < ndim; d++) {
            axis[d].size = divisor::of(loop.axis[d].size);
            for (int k = 0; k < RK_LOOP_OPERANDS; k++) axis[d].stride[k] = loop.axis[d].stride[k];
        }
    }

    DEVICE offsets at(int64_t number, offsets place = {}) const {
#pragma unroll 1
        for (int d = 0; d < ndim; d++) {
            const int64_t index = d + 1 < ndim ? axis[d].size.split(number) : number;
            for (int k = 0; k < RK_LOOP_OPERANDS; k++) place.of[k] += index * axis[d].stride[k];
        }
        return place;
    }
};

#endif
