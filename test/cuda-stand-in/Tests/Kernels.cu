//===- Kernels.cu - Kernels for nvcc, sound and faulty --------------------===//

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace {

__device__ int getIndex() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ float sumWarp(float value) {
  for (int distance = 16; distance > 0; distance /= 2)
    value += __shfl_xor_sync(~0u, value, distance);
  return value;
}

__constant__ int primes[4] = {2, 3, 5, 7};

} // namespace

extern "C" {

__global__ void scaleVectors(const float4 *__restrict__ in,
                             float4 *__restrict__ out, float scale, int count) {
  if (int i = getIndex(); i < count) {
    float4 v = in[i];
    out[i] = {v.x * scale, v.y * scale, v.z * scale, v.w * scale};
  }
}

__global__ void copyStrided(const float *in, float *out, int inStride,
                            int outStride) {
  out[getIndex() * outStride] = in[getIndex() * inStride];
}

__global__ void sumRows(const float *in, float *out, int width) {
  __shared__ float partials[32];
  float sum = 0;
  for (int i = threadIdx.x; i < width; i += blockDim.x)
    sum += in[blockIdx.x * width + i];
  sum = sumWarp(sum);
  if (threadIdx.x % 32 == 0)
    partials[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= 32)
    return;
  sum = sumWarp(threadIdx.x < blockDim.x / 32 ? partials[threadIdx.x] : 0);
  if (threadIdx.x == 0)
    out[blockIdx.x] = sum;
}

__global__ void mixFunctions(const float *in, float *out) {
  float x = in[getIndex()];
  out[getIndex()] = expf(-fabsf(x)) + tanhf(x) + erff(x) + sinf(x * 65536) +
                    log1pf(x * x) + rsqrtf(1 + x * x);
}

__global__ void squareNarrow(const float *in, float *out) {
  float x = in[getIndex()];
  __half2 half = __floats2half2_rn(x, -x);
  __nv_bfloat16 brain = __float2bfloat16(x);
  out[getIndex()] = __high2float(__hmul2(half, half)) +
                    __bfloat162float(__hmul(brain, brain));
}

/// Lanes leave the loop at different times, and index a local array.
__global__ void countCollatzSteps(int *out) {
  int visits[8] = {};
  for (long long n = getIndex() + 1; n != 1; n = n % 2 ? 3 * n + 1 : n / 2)
    ++visits[n % 8];
  int steps = 0;
  for (int count : visits)
    steps += count;
  out[getIndex()] = steps * primes[getIndex() % 4];
}

enum Barrier { NoBarrier, WarpBarrier, BlockBarrier };

__global__ void exchange(int *out, int partner, Barrier barrier) {
  extern __shared__ int cells[];
  cells[threadIdx.x] = threadIdx.x;
  if (barrier == WarpBarrier)
    __syncwarp();
  if (barrier == BlockBarrier)
    __syncthreads();
  out[threadIdx.x] = cells[threadIdx.x ^ partner];
}

__global__ void overwriteAfterRead(int *out) {
  __shared__ int cells[64];
  cells[threadIdx.x] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = cells[threadIdx.x / 2];
  cells[threadIdx.x] = -1;
  __syncthreads();
  out[threadIdx.x] += cells[0];
}

__global__ void synchroniseSome(int count) {
  if (threadIdx.x < count)
    __syncthreads();
}

__global__ void shuffleSome(float *out, int count) {
  if (threadIdx.x < count)
    out[threadIdx.x] = sumWarp(1);
}

__global__ void __launch_bounds__(64) bounded() {}

} // extern "C"
