// Picks the policy for a cumulative sum's types, and launches its kernel.

#include "ops/scan/cuda/cumsum.h"

#include "ops/scan/cuda/engine.cuh"
#include "ops/scan/cuda/sum.cuh"

namespace hotops::ops::scan::cuda {
namespace {

using Launch = decltype(&cumsum);

template <class Sum>
cudaError_t launch_sum(const SumProblem& problem, const Plan& plan, const Gpu& gpu, void* scratch,
                       cudaStream_t stream) {
  return launch(Sum(problem), problem, plan, gpu, scratch, stream);
}

template <class In, class Term = In, class Out = In>
Launch for_mask(const Footprint& footprint) {
  return footprint.input_bytes[1] <= 1 ? launch_sum<MaskedSum<In, uint8_t, Term, Out>>
                                       : launch_sum<MaskedSum<In, In, Term, Out>>;
}

template <class Half>
Launch for_halves(const Footprint& footprint) {
  return footprint.staged_bytes[0] == sizeof(Half) ? launch_sum<MaskedSum<Half, uint8_t>>
                                                   : for_mask<Half, float>(footprint);
}

Launch choose(const SumProblem& problem, const Footprint& footprint) {
  switch (problem.x().dtype) {
    case Dtype::kBool:
    case Dtype::kUint8:
      return for_mask<uint8_t, uint64_t, uint64_t>(footprint);
    case Dtype::kInt32:
      return problem.result_dtype == Dtype::kInt32
                 ? for_mask<uint32_t>(footprint)
                 : for_mask<int32_t, uint64_t, uint64_t>(footprint);
    case Dtype::kInt64:
      return for_mask<uint64_t>(footprint);
    case Dtype::kHalf:
      return for_halves<__half>(footprint);
    case Dtype::kBFloat16:
      return for_halves<__nv_bfloat16>(footprint);
    case Dtype::kFloat:
      return for_mask<float>(footprint);
    case Dtype::kDouble:
      return for_mask<double>(footprint);
  }
  return nullptr;
}

}  // namespace

cudaError_t cumsum(const SumProblem& problem, const Plan& plan, const Gpu& gpu, void* scratch,
                   cudaStream_t stream) {
  return choose(problem, plan.footprint)(problem, plan, gpu, scratch, stream);
}

}  // namespace hotops::ops::scan::cuda
