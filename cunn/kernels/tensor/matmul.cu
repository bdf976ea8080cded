/* matmul: cuBLAS for floating point, and a thread for each result for Long. */
#include <cublas_v2.h>

#include "kernels/launch.cuh"

#define CUBLAS_TRY(call) RK_TRY(check_cublas((call), #call))

static rk_status check_cublas(cublasStatus_t result, const char *call) {
    if (result == CUBLAS_STATUS_SUCCESS) return RK_OK;
    return rk_fail(result == CUBLAS_STATUS_ALLOC_FAILED ? RK_ERROR_MEMORY : RK_ERROR_DEVICE,
                   "cuBLAS failed in %.*s: %s", int(strcspn(call, "(")), call,
                   cublasGetStatusString(result));
}

/* Setting the stream resets the workspace, so it comes first. The sizes are those that NVIDIA
 * recommends; with a workspace of its own, cuBLAS allocates nothing inside a captured graph. */
static rk_status prepare(rk_stream *stream, cublasHandle_t handle) {
    int major = 0;
    RK_CUDA_TRY(
        cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, stream->gpu->number));
    const size_t bytes = size_t(major >= 9 ? 32 : 4) << 20;
    void *workspace = nullptr;
    CUBLAS_TRY(cublasSetStream(handle, stream->handle));
    /* Otherwise a long sum that it splits may be joined in the type of a bfloat16 result. */
    CUBLAS_TRY(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    RK_TRY(rk_gpu_allocate(&stream->gpu->device, &workspace, bytes));
    CUBLAS_TRY(cublasSetWorkspace(handle, workspace, bytes));
    return RK_OK;
}

static rk_status start_cublas(rk_stream *stream) {
    cublasHandle_t handle = nullptr;
    CUBLAS_TRY(cublasCreate(&handle));
    const rk_status status = prepare(stream, handle);
    if (status == RK_OK)
        stream->cublas = handle;
    else
        cublasDestroy(handle);
    return status;
}

static cudaDataType type_of(const rk_tensor *x) {
    if (x->dtype == RK_BFLOAT16) return CUDA_R_16BF;
    return x->dtype == RK_FLOAT ? CUDA_R_32F : CUDA_R_64F;
}

static cublasComputeType_t precision_for(cudaDataType factors) {
    if (factors == CUDA_R_64F) return CUBLAS_COMPUTE_64F;
    const bool tf32 = factors == CUDA_R_32F && rk_cuda_plugin.settings.tf32_matmul;
    return tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

/* cuBLAS reads a row-major matrix as its transpose. */
struct matrix {
    void *data;
    cudaDataType type;
    cublasOperation_t op;
    int leading;
    int64_t apart; /* from the next in the batch */

    static matrix of(const rk_tensor *x) {
        const bool row_major = x->stride[2] == 1 && x->stride[1] >= x->size[2];
        return {rk_data(x), type_of(x), row_major ? CUBLAS_OP_N : CUBLAS_OP_T,
                int(x->stride[row_major ? 1 : 2]), x->stride[0]};
    }
};

static rk_status check_fits_int(const rk_tensor *x) {
    for (int d = 0; d < 3; d++)
        if (x->size[d] > INT32_MAX || (d > 0 && x->stride[d] > INT32_MAX))
            return rk_fail(RK_ERROR_SHAPE, "a matrix of %s is too large: cuBLAS counts to %d",
                           RK_SIZES(x), INT32_MAX);
    return RK_OK;
}

/* cuBLAS is column-major, so this computes c' = b' a'. */
template <class T> static rk_status multiply_floats(rk_stream *stream, const rk_task *task) {
    for (const rk_tensor *x :
         {task->in[0], task->in[1], static_cast<const rk_tensor *>(task->out[0])})
        RK_TRY(check_fits_int(x));
    if (!stream->cublas) RK_TRY(start_cublas(stream));
    const rk_matmul_args &args = args_of<rk_matmul_args>(task);
    const T alpha = T(args.alpha), beta = T(args.beta);
    const matrix a = matrix::of(task->in[0]), b = matrix::of(task->in[1]);
    const matrix c = matrix::of(task->out[0]);
    const int64_t *size = task->out[0]->size;
    const int batch = int(size[0]), m = int(size[1]), n = int(size[2]);
    const int k = int(task->in[0]->size[2]);
    const cublasComputeType_t precision = precision_for(a.type);
    if (batch == 1)
        CUBLAS_TRY(cublasGemmEx(stream->cublas, b.op, a.op, n, m, k, &alpha, b.data, b.type,
                                b.leading, a.data, a.type, a.leading, &beta, c.data, c.type,
                                c.leading, precision, CUBLAS_GEMM_DEFAULT));
    else
        CUBLAS_TRY(cublasGemmStridedBatchedEx(stream->cublas, b.op, a.op, n, m, k, &alpha, b.data,
                                              b.type, b.leading, b.apart, a.data, a.type, a.leading,
                                              a.apart, &beta, c.data, c.type, c.leading, c.apart,
                                              batch, precision, CUBLAS_GEMM_DEFAULT));
    return RK_OK;
}

struct long_matrix {
    int64_t *data;
    int64_t stride[3];

    static long_matrix of(const rk_tensor *x) {
        return {data_of<int64_t>(x), {x->stride[0], x->stride[1], x->stride[2]}};
    }

    DEVICE int64_t &at(int64_t batch, int64_t row, int64_t column) const {
        return data[batch * stride[0] + row * stride[1] + column * stride[2]];
    }
};

struct long_job {
    long_matrix c, a, b;
    divisor rows, columns;
    int64_t count, depth, alpha, beta;
};

KERNEL multiply_integers(JOB(long_job) job) {
    int64_t batch = thread_number();
    if (batch >= job.count) return;
    const int64_t j = job.columns.split(batch), i = job.rows.split(batch);
    int64_t sum = 0, &result = job.c.at(batch, i, j);
    for (int64_t k = 0; k < job.depth; k++) sum += job.a.at(batch, i, k) * job.b.at(batch, k, j);
    result = job.alpha * sum + (job.beta != 0 ? job.beta * result : 0);
}

static rk_status matmul(rk_stream *stream, const rk_task *task) {
    if (task->type == RK_FLOAT) return multiply_floats<float>(stream, task);
    if (task->type == RK_DOUBLE) return multiply_floats<double>(stream, task);
    const rk_matmul_args &args = args_of<rk_matmul_args>(task);
    const rk_tensor *c = task->out[0], *a = task->in[0], *b = task->in[1];
    const long_job job = {
        long_matrix::of(c),      long_matrix::of(a), long_matrix::of(b), divisor::of(c->size[1]),
        divisor::of(c->size[2]), rk_count(c),        a->size[2],         rk_truncate(args.alpha),
        rk_truncate(args.beta)};
    return launch_each(stream, multiply_integers, job, job.count);
}

RK_GPU_KERNEL(matmul, matmul)
