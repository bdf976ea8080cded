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

    cudnnStatus_t set(cudnnDataType_t new_type, int dims, const int *given) {
        if (dims < 3 || dims > 5) return CUDNN_STATUS_NOT_SUPPORTED;
        *this = {new_type, dims, {given[0], given[1], 1, 1}};
        std::copy(given + 2, given + dims, size.end() - (dims - 2));
        return CUDNN_STATUS_SUCCESS;
    }

    int64_t count(int from = 0) const {
        return from == 5 ? 1 : size[from] * count(from + 1);
    }
};

inline float to_tf32(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits &= ~0U << 13;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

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
