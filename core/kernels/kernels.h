// The numeric hot loops, behind a C interface.
//
// Note [One shared object per instruction set]
// This folder is built once for each instruction set, and the dynamic loader picks the best build that the CPU
// can run. Only C functions cross the boundary: inline C++ code shared between builds would let the linker hand
// AVX-512 instructions to a CPU without them.
//
// NaN, infinities, signed zeros and denormals give what the C library gives, at every position of an array.
// Large inputs are split over threads; small ones never touch the pool.
#pragma once

#include <stdint.h>

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

/// The build that was loaded: "baseline", "x86-64-v3" or "x86-64-v4".
const char* rg_instruction_set(void);

/// The count starts as $RETROGRADE_THREADS, else $OMP_NUM_THREADS, else the number of usable CPUs. One below 1
/// restores that.
void rg_set_thread_count(int count);

typedef void (*RgRangeTask)(void* context, int64_t begin, int64_t end);
/// Covers [0, count) with ranges of at least `grain` items, and returns when all are done.
/// A nested call, or one made while another thread uses the pool, runs on the calling thread.
void rg_parallel_for(int64_t count, int64_t grain, RgRangeTask task, void* context);

/// Distances in elements between neighbouring rows and columns.
typedef struct {
    int64_t row;
    int64_t column;
} RgStrides;

/// c = alpha * a * b + beta * c, with a of m x k and b of k x n. With beta 0, c is not read.
void rg_gemm_f32(int64_t m, int64_t n, int64_t k, float alpha, const float* a, RgStrides aStrides, const float* b,
                 RgStrides bStrides, float beta, float* c, RgStrides cStrides);
void rg_gemm_f64(int64_t m, int64_t n, int64_t k, double alpha, const double* a, RgStrides aStrides, const double* b,
                 RgStrides bStrides, double beta, double* c, RgStrides cStrides);

typedef enum { RG_EXP, RG_LOG, RG_TANH, RG_SIGMOID, RG_SQRT, RG_RSQRT, RG_ERF, RG_SIN, RG_COS, RG_RELU } RgUnary;

/// y[i] = function(x[i]). `y` may be `x`.
void rg_unary_f32(RgUnary function, const float* x, float* y, int64_t count);
void rg_unary_f64(RgUnary function, const double* x, double* y, int64_t count);

/// RG_PASS_IF_POSITIVE is ReLU's derivative: 0 where b <= 0, else a.
typedef enum { RG_ADD, RG_SUB, RG_MUL, RG_DIV, RG_PASS_IF_POSITIVE } RgBinary;

/// y[i] = function(a[i * aStep], b[i * bStep]), where a step is 0 or 1. `y` may be an operand whose step is 1.
void rg_binary_f32(RgBinary function, const float* a, int aStep, const float* b, int bStep, float* y, int64_t count);
void rg_binary_f64(RgBinary function, const double* a, int aStep, const double* b, int bStep, double* y, int64_t count);

/// Short runs are summed in the element type, and their sums in double precision.
double rg_sum_f32(const float* x, int64_t count);
double rg_sum_f64(const double* x, int64_t count);

enum { RG_HAS_NAN = 1, RG_HAS_INF = 2 };

/// RG_HAS_NAN and RG_HAS_INF, or 0 if every element is finite.
int rg_non_finite_f32(const float* x, int64_t count);
int rg_non_finite_f64(const double* x, int64_t count);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
