// Adds up the slices of K in a fixed order, then applies bias and activation. A thread takes four
// neighbouring results.
#pragma once

#include <cstdint>

#include "ops/common/cuda/activate.cuh"
#include "ops/common/cuda/divisor.cuh"
#include "ops/common/cuda/pack.cuh"
#include "ops/matmul/cuda/arguments.cuh"

namespace hotops::ops::matmul::cuda {

inline constexpr int kReduceThreads = 256;

/// `line` is the length of the result's contiguous dim.
__global__ void __launch_bounds__(kReduceThreads)
    reduce_kernel(const __grid_constant__ MatmulArguments args, const Divisor<uint64_t> line) {
  using Quad = Pack<float, 4>;
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  const MatmulProblem& p = args.problem;
  const int64_t first = (int64_t{blockIdx.x} * kReduceThreads + threadIdx.x) * 4;
  const auto count = static_cast<int>(min(p.m * p.n - first, int64_t{4}));
  if (count <= 0) return;

  float sums[4] = {};
#pragma unroll 4
  for (int slice = 0; slice < args.plan.slices; ++slice) {
    const float* part = args.partial(slice) + first;
    const Quad quad = count == 4 ? *reinterpret_cast<const Quad*>(part)
                                 : Quad::of([&](int i) { return i < count ? part[i] : 0.0F; });
    for (int i = 0; i < 4; ++i) sums[i] += quad[i];
  }
  if (p.bias.data) {
    const bool by_rows = p.c_by_rows();
    for (int i = 0; i < 4; ++i) {
      const auto [major, minor] = line.divide(first + min(i, count - 1));
      sums[i] += by_rows ? p.bias(major, minor) : p.bias(minor, major);
    }
  }
  activate(sums, p.activation);
  Quad::of([&](int i) { return sums[i]; }).write(p.c.data + first, count);
}

}  // namespace hotops::ops::matmul::cuda
