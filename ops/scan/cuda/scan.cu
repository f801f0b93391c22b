// Picks the scan kernel for a problem's types, and launches it.

#include "ops/scan/cuda/scan.h"

#include "ops/scan/cuda/engine.cuh"
#include "ops/scan/cuda/policies.cuh"

namespace hotops::ops::scan::cuda {
namespace {

/// What a kernel may use without asking.
constexpr int kDefaultSharedBytes = 48 * 1024;

using Kernel = void (*)(ScanArguments);

template <class In, class Staged = In, class Out = In>
Kernel for_mask(bool byte_mask) {
  return byte_mask ? scan_kernel<MaskedSum<In, uint8_t, Staged, Out>>
                   : scan_kernel<MaskedSum<In, In, Staged, Out>>;
}

template <class Half>
Kernel for_halves(bool byte_mask, const ScanPlan& plan) {
  return plan.staged_bytes == sizeof(Half) ? scan_kernel<MaskedSum<Half, uint8_t>>
                                           : for_mask<Half, float>(byte_mask);
}

Kernel choose_kernel(const ScanProblem& problem, const ScanPlan& plan) {
  const bool byte_mask = problem.mask_place == MaskPlace::kNone || size_of(problem.mask.dtype) == 1;
  switch (problem.x.dtype) {
    case Dtype::kBool:
    case Dtype::kUint8:
      return for_mask<uint8_t, uint64_t, uint64_t>(byte_mask);
    case Dtype::kInt32:
      return problem.result_dtype == Dtype::kInt32
                 ? for_mask<uint32_t>(byte_mask)
                 : for_mask<int32_t, uint64_t, uint64_t>(byte_mask);
    case Dtype::kInt64:
      return for_mask<uint64_t>(byte_mask);
    case Dtype::kHalf:
      return for_halves<__half>(byte_mask, plan);
    case Dtype::kBFloat16:
      return for_halves<__nv_bfloat16>(byte_mask, plan);
    case Dtype::kFloat:
      return for_mask<float>(byte_mask);
    case Dtype::kDouble:
      return for_mask<double>(byte_mask);
  }
  return nullptr;
}

}  // namespace

cudaError_t scan(const ScanProblem& problem, const ScanPlan& plan, const Gpu& gpu, void* scratch,
                 cudaStream_t stream) {
  if (plan.scratch_bytes > 0) {
    const cudaError_t error = cudaMemsetAsync(scratch, 0xFF, plan.scratch_bytes, stream);
    if (error != cudaSuccess) return error;
  }
  ScanArguments args(problem, plan, scratch);
  const Kernel kernel = choose_kernel(problem, plan);
  if (plan.shared_bytes + kScanStaticSharedBytes > kDefaultSharedBytes) {
    // Always the same limit, so that threads which launch at once cannot lower each other's.
    const cudaError_t error =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.shared_bytes - kScanStaticSharedBytes);
    if (error != cudaSuccess) return error;
  }
  kernel<<<plan.blocks(), kScanThreads, plan.shared_bytes, stream>>>(args);
  return cudaGetLastError();
}

}  // namespace hotops::ops::scan::cuda
