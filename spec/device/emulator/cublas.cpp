/* cuBLAS: column-major products, by the definition, in the documented combinations of types. */
#include "emulator.h"

#include <cublas_v2.h>

struct cublasContext {
    cudaStream_t stream;
    void *workspace;
    cublasMath_t math;
};

namespace {

struct matrices {
    float_array elements;
    bool turned;
    int64_t leading, apart;

    bool holds(int rows, int columns, int batch) const {
        if (turned) std::swap(rows, columns);
        const int64_t span = (batch - 1) * apart + (columns - 1) * leading + rows;
        return leading >= rows && on_current_gpu(elements.data, span * elements.size()) &&
               uintptr_t(elements.data) % elements.size() == 0;
    }

    int64_t place(int matrix, int row, int column) const {
        if (turned) std::swap(row, column);
        return matrix * apart + column * leading + row;
    }
};

struct product {
    matrices a, b, c;
    int m, n, k, batch;
    cublasComputeType_t precision;

    bool is_supported() const {
        const cudaDataType factors = a.elements.type, result = c.elements.type;
        if (b.elements.type != factors) return false;
        if (factors == CUDA_R_16BF)
            return precision == CUBLAS_COMPUTE_32F && major_capability() >= 8 &&
                   (result == CUDA_R_16BF || result == CUDA_R_32F);
        return result == factors && (factors == CUDA_R_64F) == (precision == CUBLAS_COMPUTE_64F);
    }

    double read(const matrices &from, int matrix, int row, int column) const {
        const double value = from.elements[from.place(matrix, row, column)];
        return precision == CUBLAS_COMPUTE_32F_FAST_TF32 ? to_tf32(float(value)) : value;
    }

    void compute(double alpha, double beta) const {
        for (int p = 0; p < batch; p++)
            for (int j = 0; j < n; j++)
                for (int i = 0; i < m; i++) {
                    double sum = 0;
                    for (int l = 0; l < k; l++) sum += read(a, p, i, l) * read(b, p, l, j);
                    c.elements.blend(c.place(p, i, j), sum, alpha, beta);
                }
    }
};

} // namespace

const char *cublasGetStatusString(cublasStatus_t) {
    return "an unsupported value or parameter was passed to the function";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    require(!is_capturing(), "cuBLAS is started outside a capture");
    *handle = new cublasContext{};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    handle->workspace = nullptr;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t math) {
    handle->math = math;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
    if (uintptr_t(workspace) % 256 != 0 || !on_current_gpu(workspace, bytes))
        return CUBLAS_STATUS_INVALID_VALUE;
    handle->workspace = workspace;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t turn_a,
                                          cublasOperation_t turn_b, int m, int n, int k,
                                          const void *alpha, const void *a, cudaDataType a_type,
                                          int lda, long long a_apart, const void *b,
                                          cudaDataType b_type, int ldb, long long b_apart,
                                          const void *beta, void *c, cudaDataType type, int ldc,
                                          long long c_apart, int batch,
                                          cublasComputeType_t precision, cublasGemmAlgo_t) {
    require(handle->workspace, "cuBLAS is given a workspace, after its stream");
    require(type != CUDA_R_16BF || handle->math & CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION,
            "sums stay in float until the end");
    const product work = {{{a, a_type}, turn_a != CUBLAS_OP_N, lda, a_apart},
                          {{b, b_type}, turn_b != CUBLAS_OP_N, ldb, b_apart},
                          {{c, type}, false, ldc, c_apart},
                          m,
                          n,
                          k,
                          batch,
                          precision};
    if (!work.is_supported()) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (!work.a.holds(m, k, batch) || !work.b.holds(k, n, batch) || !work.c.holds(m, n, batch))
        return CUBLAS_STATUS_INVALID_VALUE;
    enqueue(handle->stream,
            [work, a = factor(type, alpha), b = factor(type, beta)] { work.compute(a, b); });
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t turn_a,
                            cublasOperation_t turn_b, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType a_type, int lda, const void *b,
                            cudaDataType b_type, int ldb, const void *beta, void *c,
                            cudaDataType type, int ldc, cublasComputeType_t precision,
                            cublasGemmAlgo_t algorithm) {
    return cublasGemmStridedBatchedEx(handle, turn_a, turn_b, m, n, k, alpha, a, a_type, lda, 0, b,
                                      b_type, ldb, 0, beta, c, type, ldc, 0, 1, precision,
                                      algorithm);
}
