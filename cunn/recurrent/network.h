/* cuDNN's description of one call to an LSTM, and its layout of the parameters. */
#ifndef RK_CUNN_RECURRENT_NETWORK_H
#define RK_CUNN_RECURRENT_NETWORK_H

#include "dnn.h"
#include "kernel/lstm.h"

typedef struct rk_network {
    const rk_lstm_args *args;
    cudnnHandle_t handle;
    cudnnDropoutDescriptor_t dropout;
    cudnnRNNDescriptor_t rnn;
    cudnnRNNDataDescriptor_t x, y;
    cudnnTensorDescriptor_t state, matrix, bias;
    rk_tensor lengths; /* Int, on the GPU */
    size_t weight_bytes, workspace_bytes, reserve_bytes;
} rk_network;

/* Declares a network, which is freed at the end of the scope. */
#define RK_NETWORK(name) __attribute__((cleanup(rk_network_clear))) rk_network name = {0}

void rk_network_clear(rk_network *network);

/* Like rk_cudnn_check. If cuDNN does not support the call, it also sets `refused`. */
rk_status rk_network_check(const rk_network *network, cudnnStatus_t result, const char *call);

/* Sets all but `lengths`. */
rk_status rk_network_describe(rk_network *network, rk_stream *stream, const rk_task *task);

/* Describes it, and queues the lengths. */
rk_status rk_network_prepare(rk_network *network, rk_stream *stream, const rk_task *task);

/* Makes `space`, an empty tensor, a weight space of zeros. */
rk_status rk_network_zeros(const rk_network *network, rk_tensor *space);

/* Makes it one that holds the parameters. */
rk_status rk_network_pack(const rk_network *network, rk_tensor *space, const rk_tensor *weight,
                          const rk_tensor *bias);

/* Adds `scale` times the gradients in a weight space to those of the parameters. */
rk_status rk_network_accumulate(const rk_network *network, const rk_tensor *space,
                                const rk_tensor *dweight, const rk_tensor *dbias);

#endif
