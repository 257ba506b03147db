// The hot loops of network layers. Arrays are contiguous and hold elements of the given RgType.
// The notes in kernels.h apply here too.
#pragma once

#include "core/kernels/kernels.h"

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

typedef enum { RG_F32, RG_F64 } RgType;

/// One spatial dimension of a convolution.
typedef struct {
    int64_t input;
    int64_t output;
    int64_t kernel;
    int64_t stride;
    int64_t padding;
    int64_t dilation;
} RgAxis;

/// A convolution in depth, height and width. Channels are counted per group.
typedef struct {
    int64_t batch;
    int64_t groups;
    int64_t inputChannels;
    int64_t outputChannels;
    RgAxis axes[3];
} RgConvolution;

/// Each of these overwrites its last argument.
void rg_convolution(RgType type, const RgConvolution* shape, const void* input, const void* weight, void* output);
void rg_convolution_grad_input(RgType type, const RgConvolution* shape, const void* gradOutput, const void* weight,
                               void* result);
void rg_convolution_grad_weight(RgType type, const RgConvolution* shape, const void* gradOutput, const void* input,
                                void* result);

/// RG_SAFE_SOFTMAX gives zeros for a row that is all -inf, where RG_SOFTMAX gives NaN.
typedef enum { RG_SOFTMAX, RG_LOG_SOFTMAX, RG_SAFE_SOFTMAX } RgSoftmax;

/// `y` may be `x`. `logSumExp` receives one value per row, unless it is null.
void rg_softmax(RgType type, RgSoftmax kind, const void* x, void* y, void* logSumExp, int64_t rows, int64_t columns);
/// `gradX` may be `gradY`.
void rg_softmax_grad(RgType type, RgSoftmax kind, const void* gradY, const void* y, void* gradX, int64_t rows,
                     int64_t columns);

void rg_gelu(RgType type, int approximate, const void* x, void* y, int64_t count);
void rg_gelu_grad(RgType type, int approximate, const void* gradY, const void* x, void* gradX, int64_t count);

/// `weight` and `bias` have one element per column, `mean` and `rstd` one per row.
void rg_layer_norm(RgType type, const void* x, const void* weight, const void* bias, double eps, void* y, void* mean,
                   void* rstd, int64_t rows, int64_t columns);
/// Any of the three gradients may be null.
void rg_layer_norm_grad(RgType type, const void* gradY, const void* x, const void* mean, const void* rstd,
                        const void* weight, void* gradX, void* gradWeight, void* gradBias, int64_t rows,
                        int64_t columns);

// Batch and group norm are put together from these, a plane at a time. They use no threads.

/// The sum of (x - mean)^2.
double rg_squared_deviation(RgType type, const void* x, double mean, int64_t count);
/// The sum of grad * (x - mean).
double rg_centered_dot(RgType type, const void* grad, const void* x, double mean, int64_t count);
/// y = (x - mean) * scale + shift.
void rg_normalize(RgType type, const void* x, double mean, double scale, double shift, void* y, int64_t count);
/// y = grad * gradScale + (x - mean) * scale + shift.
void rg_normalize_grad(RgType type, const void* grad, double gradScale, const void* x, double mean, double scale,
                       double shift, void* y, int64_t count);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
