/* What the mocks of cuDNN share. */
#ifndef RK_EMULATOR_DNN_H
#define RK_EMULATOR_DNN_H

#include "emulator.h"

#include <array>
#include <cudnn.h>

struct cudnnContext {
    cudaStream_t stream;
};

/* Sizes and settings are kept as for three spatial dimensions. */
struct cudnnTensorStruct {
    cudnnDataType_t type;
    int ndim;
    std::array<int64_t, 5> size;
    bool channels_last;

    cudnnStatus_t set(cudnnDataType_t new_type, int dims, const int *given) {
        if (dims < 3 || dims > 5) return CUDNN_STATUS_NOT_SUPPORTED;
        if (*std::min_element(given, given + dims) < 1) return CUDNN_STATUS_BAD_PARAM;
        *this = {new_type, dims, {given[0], given[1], 1, 1}};
        std::copy(given + 2, given + dims, size.end() - (dims - 2));
        return CUDNN_STATUS_SUCCESS;
    }

    int64_t count(int from = 0) const {
        return from == 5 ? 1 : size[from] * count(from + 1);
    }

    /* `place` counts through one channel. */
    int64_t at(int64_t first, int64_t channel, int64_t place) const {
        return channels_last ? (first * count(2) + place) * size[1] + channel
                             : (first * size[1] + channel) * count(2) + place;
    }

    cudaDataType cuda_type() const {
        if (type == CUDNN_DATA_BFLOAT16) return CUDA_R_16BF;
        return type == CUDNN_DATA_FLOAT ? CUDA_R_32F : CUDA_R_64F;
    }
};

/* A tensor's elements, which must lie on the GPU. */
struct operand : float_array {
    operand(const cudnnTensorStruct *shape, const void *given)
        : float_array(given, shape->cuda_type()) {
        require(data && on_current_gpu(data, shape->count() * size()), "operands are on the GPU");
        require(uintptr_t(data) % 16 == 0, "operands are aligned to 16 bytes");
    }
};

inline double factor(const cudnnTensorStruct *shape, const void *given) {
    return factor(shape->cuda_type(), given);
}

/* One line of the real library's log, under the same two variables. */
inline void log_call(const char *function) {
    const char *level = getenv("CUDNN_LOGLEVEL_DBG"), *place = getenv("CUDNN_LOGDEST_DBG");
    if (level && place && strcmp(level, "3") == 0 && strcmp(place, "stdout") == 0)
        printf("I! CuDNN (emulated) function %s() called:\n", function);
}

/* The real library may refuse any problem. This one refuses some of those with so many channels. */
constexpr int64_t REFUSED_CHANNELS = 13;

/* Defines the calls that create and destroy one kind of object. */
#define LIFE(Name, Struct)                                                                         \
    cudnnStatus_t cudnnCreate##Name(Struct **made) {                                               \
        *made = new Struct{};                                                                      \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }                                                                                              \
    cudnnStatus_t cudnnDestroy##Name(Struct *old) {                                                \
        delete old;                                                                                \
        return CUDNN_STATUS_SUCCESS;                                                               \
    }

#endif
