/* cuBLAS: column-major products, by the definition. */
#include "emulator.h"

#include <cublas_v2.h>

struct cublasContext {
    cudaStream_t stream;
    void *workspace;
};

namespace {

struct matrices {
    const void *data;
    bool turned;
    int64_t leading, apart;

    bool holds(int rows, int columns, int batch, size_t size) const {
        if (turned) std::swap(rows, columns);
        const int64_t span = (batch - 1) * apart + (columns - 1) * leading + rows;
        return leading >= rows && on_current_gpu(data, span * size);
    }

    template <class T> T &at(int matrix, int row, int column) const {
        if (turned) std::swap(row, column);
        return static_cast<T *>(const_cast<void *>(data))[matrix * apart + column * leading + row];
    }
};

struct product {
    matrices a, b, c;
    int m, n, k, batch;

    template <class T> void compute(T alpha, T beta) const {
        for (int p = 0; p < batch; p++)
            for (int j = 0; j < n; j++)
                for (int i = 0; i < m; i++) {
                    double sum = 0;
                    for (int l = 0; l < k; l++) sum += a.at<T>(p, i, l) * b.at<T>(p, l, j);
                    T &result = c.at<T>(p, i, j);
                    result = T(alpha * sum) + (beta != 0 ? beta * result : 0);
                }
    }

    template <class T>
    cublasStatus_t queue(cublasHandle_t handle, const void *alpha, const void *beta) const {
        if (!a.holds(m, k, batch, sizeof(T)) || !b.holds(k, n, batch, sizeof(T)) ||
            !c.holds(m, n, batch, sizeof(T)))
            return CUBLAS_STATUS_INVALID_VALUE;
        enqueue(handle->stream,
                [work = *this, alpha = *static_cast<const T *>(alpha),
                 beta = *static_cast<const T *>(beta)] { work.compute(alpha, beta); });
        return CUBLAS_STATUS_SUCCESS;
    }
};

} // namespace

const char *cublasGetStatusString(cublasStatus_t) {
    return "an unsupported value or parameter was passed to the function";
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    *handle = new cublasContext{};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
    *handle = {stream, nullptr};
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
    if (a_type != type || b_type != type ||
        (type == CUDA_R_64F) != (precision == CUBLAS_COMPUTE_64F))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    const product work = {{a, turn_a != CUBLAS_OP_N, lda, a_apart},
                          {b, turn_b != CUBLAS_OP_N, ldb, b_apart},
                          {c, false, ldc, c_apart},
                          m,
                          n,
                          k,
                          batch};
    return type == CUDA_R_32F ? work.queue<float>(handle, alpha, beta)
                              : work.queue<double>(handle, alpha, beta);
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
