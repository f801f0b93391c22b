// Adds up the slices of K in a fixed order, then applies the epilogue. A thread takes four
// neighbouring results.
#pragma once

#include <cstdint>

#include "ops/common/cuda/activate.cuh"
#include "ops/common/cuda/divisor.cuh"
#include "ops/common/cuda/pack.cuh"
#include "ops/common/cuda/registers.cuh"
#include "ops/common/cuda/sm90/launch.cuh"
#include "ops/common/integers.h"
#include "ops/split/epilogue.cuh"
#include "ops/split/work.cuh"

namespace hotops::ops::split {

inline constexpr int kReduceThreads = 256;

/// Finds a result from where it lies in memory.
class Locator {
 public:
  Locator(const Shape& shape, bool by_rows)
      : product_(shape.m * shape.n), line_(by_rows ? shape.n : shape.m), by_rows_(by_rows) {}

  __device__ Place operator()(int64_t offset) const {
    const auto [product, in_product] = product_.divide(offset);
    const auto [line, item] = line_.divide(in_product);
    return {static_cast<int>(product), static_cast<int>(by_rows_ ? line : item),
            static_cast<int>(by_rows_ ? item : line)};
  }

 private:
  Divisor<uint64_t> product_;
  Divisor<uint64_t> line_;
  bool by_rows_;
};

template <Epilogue E>
__global__ void __launch_bounds__(kReduceThreads)
    reduce_kernel(const __grid_constant__ Work work, const __grid_constant__ E epilogue,
                  const Locator locate) {
  using Quad = Pack<float, 4>;
  cudaTriggerProgrammaticLaunchCompletion();
  const int64_t first = (int64_t{blockIdx.x} * kReduceThreads + threadIdx.x) * 4;
  const auto count = static_cast<int>(min(work.plan.sliced_results() - first, int64_t{4}));
  if (count <= 0) return;
  const int64_t number = work.plan.whole_results() + first;
  float* result = epilogue.results.parts[0].data + number;
  if (epilogue.results.seams.parts() > 1) {
    const Place place = locate(number);
    result = &epilogue.results.from(place.column)(place.row, 0);
  }

  // All that can be is worked out while the kernels before this one still run.
  const float* next = work.partials(1) + first;
  const int64_t stride = work.partials(2) - work.partials(1);
  pin(result);
  pin(next);
  cudaGridDependencySynchronize();

  float sums[4] = {};
  const float* part = result;
#pragma unroll 4
  for (int slice = 0; slice < work.plan.slices; ++slice, part = next, next += stride) {
    const Quad quad = count == 4 ? *reinterpret_cast<const Quad*>(part)
                                 : Quad::of([&](int i) { return i < count ? part[i] : 0.0F; });
    for (int i = 0; i < 4; ++i) sums[i] += quad[i];
  }
  if (epilogue.has_terms) {
    for (int i = 0; i < 4; ++i)
      sums[i] = epilogue.add_terms(sums[i], locate(number + min(i, count - 1)));
  }
  activate(sums, epilogue.activation);
  Quad::of([&](int i) { return sums[i]; }).write(result, count);
}

template <Epilogue E>
cudaError_t reduce(const Work& work, const E& epilogue, cudaStream_t stream) {
  return sm90::launch(
      reduce_kernel<E>,
      {.grid = ceil_div(work.plan.sliced_results(), 4 * kReduceThreads), .threads = kReduceThreads},
      stream, work, epilogue, Locator(work.plan.shape, epilogue.results.by_rows()));
}

}  // namespace hotops::ops::split
