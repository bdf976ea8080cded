/* cuDNN: convolution, by the definition. Like the real one, it rounds floats to TF32 unless told
 * not to, and ranks unusable and inexact algorithms before the others. It takes only
 * the documented combinations of layouts and types, and REFUSED_CHANNELS only in the plain one. */
#include "dnn.h"

#include <cmath>
#include <vector>

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
    int ndim, groups = 1;
    int pad[3] = {}, step[3] = {1, 1, 1}, dilation[3] = {1, 1, 1};
    cudnnDataType_t type;
    cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

namespace {

enum role { X, WEIGHT, Y };

enum behaviour {
    UNSUPPORTED,
    FAILS_TO_RUN, /* it is listed as working, and then refused */
    HUGE_WORKSPACE,
    SMALL_WORKSPACE,
    NONDETERMINISTIC, /* with a small workspace */
    SPREADS_NAN,      /* as Winograd and FFT do within a tile; here the tile is the whole result */
    PLAIN
};

struct algorithm_entry {
    int number;
    behaviour kind;
};

/* For the pass that computes each role, in the order in which they are ranked. */
const std::vector<algorithm_entry> algorithms[] = {
    {{CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED, SPREADS_NAN},
     {CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD, SPREADS_NAN},
     {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING, SPREADS_NAN},
     {CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, SPREADS_NAN},
     {CUDNN_CONVOLUTION_BWD_DATA_ALGO_0, NONDETERMINISTIC},
     {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, PLAIN}},
    {{CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD, UNSUPPORTED},
     {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED, SPREADS_NAN},
     {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING, SPREADS_NAN},
     {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, SPREADS_NAN},
     {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3, FAILS_TO_RUN},
     {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0, NONDETERMINISTIC},
     {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, PLAIN}},
    {{CUDNN_CONVOLUTION_FWD_ALGO_DIRECT, UNSUPPORTED},
     {CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED, SPREADS_NAN},
     {CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD, SPREADS_NAN},
     {CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING, SPREADS_NAN},
     {CUDNN_CONVOLUTION_FWD_ALGO_FFT, SPREADS_NAN},
     {CUDNN_CONVOLUTION_FWD_ALGO_GEMM, HUGE_WORKSPACE},
     {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, SMALL_WORKSPACE},
     {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, PLAIN}},
};

using operands = std::array<operand, 3>;

struct problem {
    cudnnTensorStruct shape[3];
    cudnnConvolutionStruct how;
    role result;

    behaviour kind_of(int algorithm) const {
        for (const algorithm_entry &entry : algorithms[result])
            if (entry.number == algorithm) return entry.kind;
        return UNSUPPORTED;
    }

    bool is_consistent() const {
        const auto &x = shape[X].size, &weight = shape[WEIGHT].size, &y = shape[Y].size;
        bool fits = x[0] == y[0] && x[1] == weight[1] * how.groups && y[1] == weight[0] &&
                    y[1] % how.groups == 0;
        for (int d = 0; d < 3; d++) {
            const int64_t room = x[d + 2] + 2 * how.pad[d] - (weight[d + 2] - 1) * how.dilation[d];
            fits &= room > 0 && y[d + 2] == 1 + (room - 1) / how.step[d];
        }
        for (const auto &one : shape) fits &= one.ndim == how.ndim + 2 && one.type == shape[X].type;
        return fits;
    }

    bool is_supported() const {
        const bool narrow = shape[X].type == CUDNN_DATA_BFLOAT16, last = shape[X].channels_last;
        require(shape[WEIGHT].channels_last == last && shape[Y].channels_last == last,
                "the operands of a convolution have one layout");
        require(how.type == (narrow ? CUDNN_DATA_FLOAT : shape[X].type),
                "sums are in the operands' type, or in float for bfloat16");
        require(!last || (how.ndim == 2 && how.type == CUDNN_DATA_FLOAT),
                "channels lie last only in two dimensions, and not in double");
        require(!narrow || major_capability() >= 8, "bfloat16 has a GPU that computes in it");
        return !(narrow || last) || shape[X].size[1] != REFUSED_CHANNELS;
    }

    /* Calls `visit` with the places in a channel of x and of y that one tap of a filter joins. */
    template <class Visit> void each_window(int64_t tap, Visit visit) const {
        const auto &x = shape[X].size, &weight = shape[WEIGHT].size, &y = shape[Y].size;
        int64_t shift[3], out = 0;
        for (int d = 2; d >= 0; tap /= weight[2 + d--])
            shift[d] = tap % weight[2 + d] * how.dilation[d] - how.pad[d];
        for (int64_t d = shift[0], i = 0; i < y[2]; i++, d += how.step[0])
            for (int64_t h = shift[1], j = 0; j < y[3]; j++, h += how.step[1])
                for (int64_t w = shift[2], k = 0; k < y[4]; k++, w += how.step[2], out++)
                    if (d >= 0 && d < x[2] && h >= 0 && h < x[3] && w >= 0 && w < x[4])
                        visit((d * x[3] + h) * x[4] + w, out);
    }

    /* Each pass sums the products of two operands into the third. */
    void compute(behaviour kind, const operands &data, double alpha, double beta) const {
        const int64_t outputs = shape[Y].size[1], inputs = shape[WEIGHT].size[1];
        const int64_t taps = shape[WEIGHT].count(2);
        const int first = (result + 1) % 3, second = (result + 2) % 3;
        const bool rounds = how.type == CUDNN_DATA_FLOAT && how.math != CUDNN_FMA_MATH;
        std::vector<double> sums(shape[result].count());
        for (int64_t n = 0; n < shape[X].size[0]; n++)
            for (int64_t w = 0; w < shape[WEIGHT].count(); w++) {
                const int64_t out = w / taps / inputs, within = w / taps % inputs;
                const int64_t in = out / (outputs / how.groups) * inputs + within;
                const int64_t tap = shape[WEIGHT].at(out, within, w % taps);
                each_window(w % taps, [&](int64_t in_x, int64_t in_y) {
                    const int64_t at[3] = {shape[X].at(n, in, in_x), tap,
                                           shape[Y].at(n, out, in_y)};
                    const double a = data[first][at[first]], b = data[second][at[second]];
                    sums[at[result]] += rounds ? to_tf32(float(a)) * to_tf32(float(b)) : a * b;
                });
            }
        const auto is_nan = [](double sum) { return std::isnan(sum); };
        if (kind == SPREADS_NAN && std::any_of(sums.begin(), sums.end(), is_nan))
            sums.assign(sums.size(), NAN);
        for (size_t i = 0; i < sums.size(); i++) data[result].blend(i, sums[i], alpha, beta);
    }

    cudnnStatus_t measure(int algorithm, size_t *bytes) const {
        if (!is_consistent()) return CUDNN_STATUS_BAD_PARAM;
        const behaviour kind = kind_of(algorithm);
        if (!is_supported() || kind == UNSUPPORTED) return CUDNN_STATUS_NOT_SUPPORTED;
        *bytes = kind == SMALL_WORKSPACE || kind == NONDETERMINISTIC ? 1000 : 0;
        if (kind == HUGE_WORKSPACE) *bytes = size_t(1) << 30;
        return CUDNN_STATUS_SUCCESS;
    }

    template <class Found> cudnnStatus_t list(int room, int *count, Found *found) const {
        require(!is_capturing(), "algorithms are chosen outside a capture");
        *count = min<int>(room, algorithms[result].size());
        for (int i = 0; i < *count; i++) {
            const auto [number, kind] = algorithms[result][i];
            found[i] = {decltype(found->algo)(number)};
            found[i].status = measure(number, &found[i].memory);
            found[i].determinism =
                kind == NONDETERMINISTIC ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC;
        }
        return is_consistent() ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
    }

    cudnnStatus_t run(cudnnHandle_t handle, std::array<const void *, 3> data, const void *alpha,
                      const void *beta, int algorithm, void *workspace, size_t bytes) const {
        size_t needed = 0;
        if (const cudnnStatus_t status = measure(algorithm, &needed)) return status;
        if (kind_of(algorithm) == FAILS_TO_RUN) return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
        require(needed == 0 || (bytes >= needed && on_current_gpu(workspace, bytes)),
                "an algorithm gets its workspace");
        const operands given = {
            {{&shape[X], data[X]}, {&shape[WEIGHT], data[WEIGHT]}, {&shape[Y], data[Y]}}};
        enqueue(handle->stream,
                [work = *this, kind = kind_of(algorithm), given, a = factor(shape, alpha),
                 b = factor(shape, beta)] { work.compute(kind, given, a, b); });
        return CUDNN_STATUS_SUCCESS;
    }
};

cudnnStatus_t set_in_format(cudnnTensorStruct *tensor, cudnnTensorFormat_t format,
                            cudnnDataType_t type, int ndim, const int *size) {
    require(format != CUDNN_TENSOR_NCHW_VECT_C, "only integers come in vectors");
    const cudnnStatus_t status = tensor->set(type, ndim, size);
    tensor->channels_last = format == CUDNN_TENSOR_NHWC;
    return status;
}

} // namespace

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return status == CUDNN_STATUS_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM"
                                            : "CUDNN_STATUS_NOT_SUPPORTED";
}

void cudnnGetLastErrorString(char *message, size_t) {
    *message = 0;
}

LIFE(, cudnnContext)
LIFE(TensorDescriptor, cudnnTensorStruct)
LIFE(FilterDescriptor, cudnnFilterStruct)
LIFE(ConvolutionDescriptor, cudnnConvolutionStruct)

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int ndim, const int *size, const int *stride) {
    for (int d = 0; d < ndim; d++)
        require(stride[d] == (d + 1 < ndim ? stride[d + 1] * size[d + 1] : 1),
                "tensors are packed");
    return tensor->set(type, ndim, size);
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
    const int size[] = {n, c, h, w};
    return set_in_format(tensor, format, type, 4, size);
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int ndim, const int *size) {
    return set_in_format(filter, format, type, ndim, size);
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t how, int ndim,
                                              const int *pad, const int *step, const int *dilation,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t type) {
    require(mode == CUDNN_CROSS_CORRELATION && ndim <= 3, "it is a cross-correlation");
    *how = {ndim};
    how->type = type;
    for (int d = 0, at = 3 - ndim; d < ndim; d++, at++) {
        if (pad[d] < 0 || step[d] < 1 || dilation[d] < 1) return CUDNN_STATUS_BAD_PARAM;
        how->pad[at] = pad[d], how->step[at] = step[d], how->dilation[at] = dilation[d];
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t how, int groups) {
    how->groups = groups;
    return groups > 0 ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t how, cudnnMathType_t math) {
    how->math = math;
    return CUDNN_STATUS_SUCCESS;
}

/* The calls of one pass, which takes the descriptors of two operands, `how` and its result's. */
using X_t = cudnnTensorDescriptor_t;
using Y_t = cudnnTensorDescriptor_t;
using WEIGHT_t = cudnnFilterDescriptor_t;
#define DESCRIPTORS(A, B, RESULT)                                                                  \
    cudnnHandle_t, A##_t A##_shape, B##_t B##_shape, cudnnConvolutionDescriptor_t how,             \
        RESULT##_t RESULT##_shape
#define PROBLEM(RESULT) (problem{{*X_shape, *WEIGHT_shape, *Y_shape}, *how, RESULT})
#define LISTING(name, Short, A, B, RESULT)                                                         \
    cudnnStatus_t name(DESCRIPTORS(A, B, RESULT), int room, int *count,                            \
                       cudnnConvolution##Short##AlgoPerf_t *found) {                               \
        return PROBLEM(RESULT).list(room, count, found);                                           \
    }
#define PASS(Pass, Short, A, B, RESULT)                                                            \
    LISTING(cudnnFindConvolution##Pass##Algorithm, Short, A, B, RESULT)                            \
    LISTING(cudnnGetConvolution##Pass##Algorithm_v7, Short, A, B, RESULT)                          \
    cudnnStatus_t cudnnGetConvolution##Pass##WorkspaceSize(                                        \
        DESCRIPTORS(A, B, RESULT), cudnnConvolution##Short##Algo_t algorithm, size_t *bytes) {     \
        return PROBLEM(RESULT).measure(algorithm, bytes);                                          \
    }                                                                                              \
    cudnnStatus_t cudnnConvolution##Pass(                                                          \
        cudnnHandle_t handle, const void *alpha, A##_t A##_shape, const void *A##_data,            \
        B##_t B##_shape, const void *B##_data, cudnnConvolutionDescriptor_t how,                   \
        cudnnConvolution##Short##Algo_t algorithm, void *workspace, size_t bytes,                  \
        const void *beta, RESULT##_t RESULT##_shape, void *RESULT##_data) {                        \
        log_call(__func__);                                                                        \
        return PROBLEM(RESULT).run(handle, {X_data, WEIGHT_data, Y_data}, alpha, beta, algorithm,  \
                                   workspace, bytes);                                              \
    }
PASS(Forward, Fwd, X, WEIGHT, Y)
PASS(BackwardData, BwdData, WEIGHT, Y, X)
PASS(BackwardFilter, BwdFilter, X, Y, WEIGHT)
