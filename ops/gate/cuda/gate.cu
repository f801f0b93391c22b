// Element-wise gates. A thread owns a few 16-byte packs of the result, and asks for all their
// inputs before it computes, so that enough loads are in flight to run at the speed of memory.

#include "ops/gate/cuda/gate.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "ops/common/cuda/reader.cuh"

namespace hotops::ops::gate::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kPacksPerThread = 2;

template <class T>
using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;

/// numerator * sigmoid(z). The hardware's approximations are exact enough only for 16-bit results.
template <class T>
__device__ Real<T> times_sigmoid(Real<T> numerator, Real<T> z) {
  if constexpr (sizeof(T) == 2) {
    return __fdividef(numerator, 1 + __expf(-z));
  } else {
    return numerator / (1 + exp(-z));
  }
}

template <class T, Gate kGate>
__device__ void evaluate(const Real<T>* in, Real<T> beta, Real<T>* out) {
  const Real<T> x = in[0];
  const Real<T> z = beta * x;
  if constexpr (kGate == Gate::kSwish) {
    out[0] = times_sigmoid<T>(x, z);
  } else if constexpr (kGate == Gate::kSwiglu) {
    out[0] = times_sigmoid<T>(x, z) * in[1];
  } else {
    const Real<T> sigmoid = times_sigmoid<T>(1, z);
    // beta comes in last: z may overflow where x does not, and infinity times 0 is NaN.
    const Real<T> slope = sigmoid + beta * (x * sigmoid * (1 - sigmoid));
    if constexpr (kGate == Gate::kSwishBackward) {
      out[0] = slope * in[1];
    } else {
      out[0] = slope * in[1] * in[2];
      out[1] = x * sigmoid * in[2];
    }
  }
}

template <class T, Gate kGate>
struct Arguments {
  Reader inputs[input_count(kGate)];
  T* results[result_count(kGate)];
  int64_t count;
  Real<T> beta;
};

template <class T, Gate kGate>
__global__ void __launch_bounds__(kThreads)
    gate_kernel(const __grid_constant__ Arguments<T, kGate> args) {
  constexpr int kSize = kPackBytes / sizeof(T);
  constexpr int kInputs = input_count(kGate);
  constexpr int kResults = result_count(kGate);
  const int64_t first = (int64_t{blockIdx.x} * kPacksPerThread * kThreads + threadIdx.x) * kSize;

  Pack<T, kSize> inputs[kPacksPerThread][kInputs];
#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    const int64_t index = first + p * kThreads * kSize;
    if (index >= args.count) break;
#pragma unroll
    for (int k = 0; k < kInputs; ++k) inputs[p][k] = args.inputs[k].template read<T, kSize>(index);
  }

#pragma unroll
  for (int p = 0; p < kPacksPerThread; ++p) {
    const int64_t index = first + p * kThreads * kSize;
    if (index >= args.count) break;
    Real<T> out[kSize][kResults];
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      Real<T> in[kInputs];
#pragma unroll
      for (int k = 0; k < kInputs; ++k) in[k] = static_cast<Real<T>>(inputs[p][k][i]);
      evaluate<T, kGate>(in, args.beta, out[i]);
    }
    const auto end = static_cast<int>(min(args.count - index, int64_t{kSize}));
#pragma unroll
    for (int k = 0; k < kResults; ++k) {
      Pack<T, kSize>::of([&](int i) {
        return static_cast<T>(out[i][k]);
      }).write(args.results[k] + index, end);
    }
  }
}

template <class T, Gate kGate>
cudaError_t launch(const Problem& problem, cudaStream_t stream) {
  Arguments<T, kGate> args;
  for (int k = 0; k < input_count(kGate); ++k) {
    args.inputs[k] = Reader(problem.inputs[k], problem.count);
  }
  for (int k = 0; k < result_count(kGate); ++k) {
    args.results[k] = static_cast<T*>(problem.results[k]);
  }
  args.count = problem.count;
  args.beta = static_cast<Real<T>>(problem.beta);
  const int64_t blocks =
      ceil_div(problem.count * sizeof(T), kThreads * kPacksPerThread * kPackBytes);
  gate_kernel<<<blocks, kThreads, 0, stream>>>(args);
  return cudaGetLastError();
}

template <class T>
cudaError_t launch(const Problem& problem, cudaStream_t stream) {
  switch (problem.gate) {
    case Gate::kSwish:
      return launch<T, Gate::kSwish>(problem, stream);
    case Gate::kSwishBackward:
      return launch<T, Gate::kSwishBackward>(problem, stream);
    case Gate::kSwiglu:
      return launch<T, Gate::kSwiglu>(problem, stream);
    case Gate::kSwigluBackward:
      return launch<T, Gate::kSwigluBackward>(problem, stream);
  }
  return cudaErrorInvalidValue;
}

}  // namespace

cudaError_t gate(const Problem& problem, cudaStream_t stream) {
  switch (problem.inputs[0].dtype) {
    case Dtype::kHalf:
      return launch<__half>(problem, stream);
    case Dtype::kBFloat16:
      return launch<__nv_bfloat16>(problem, stream);
    case Dtype::kFloat:
      return launch<float>(problem, stream);
    case Dtype::kDouble:
      return launch<double>(problem, stream);
    default:
      return cudaErrorInvalidValue;
  }
}

}  // namespace hotops::ops::gate::cuda
