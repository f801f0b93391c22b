// The scan kernel, for every shape and policy. A block brings a tile into shared memory
// (staging.cuh), scans it there (tile_scan.cuh), and writes it out. So contiguous operands and the
// results move in coalesced runs whatever the shape of the lines. A strided view is read where it
// lies, in as many transactions as its strides take.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ops/common/gpu.h"
#include "ops/scan/cuda/arguments.cuh"
#include "ops/scan/cuda/staging.cuh"
#include "ops/scan/cuda/tile_scan.cuh"

namespace hotops::ops::scan::cuda {

/// Blocks are not started in order, so chained ones number themselves as they start.
__device__ inline uint32_t take_ticket(const Geometry& args) {
  __shared__ uint32_t ticket;
  if (threadIdx.x == 0)  // The counter starts at -1, as the whole scratch is all ones.
    ticket = atomicAdd(reinterpret_cast<uint32_t*>(args.scratch), 1U) + 1;
  __syncthreads();
  return ticket;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 750
inline constexpr int kThreadsPerSm = 1024;  // On Turing.
#else
inline constexpr int kThreadsPerSm = 1536;  // Or more.
#endif

template <Policy P>
inline constexpr int kResidentBlocks =
    std::min(footprint_of<P>().blocks_per_sm(), kThreadsPerSm / kThreads);

template <class P>
__global__ void __launch_bounds__(kThreads, kResidentBlocks<P>)
    scan_kernel(const __grid_constant__ Arguments<P> args) {
  extern __shared__ __align__(128) char tile_memory[];
  __shared__ typename TileScan<P>::Exchange exchange;
  __shared__ bulk::Loads loads;
  if (threadIdx.x == 0) loads.initialize();

  const bool chained = args.plan.regime == Regime::kChained;
  // Strips vary fastest, so that blocks which run together read neighbouring memory.
  auto [span, strip] = args.strips.divide(chained ? take_ticket(args) : blockIdx.x);
  uint32_t number = 0;
  if (chained) {
    const auto [line, tile] = args.tiles_per_span.divide(span);
    span = line;
    number = tile;
  }

  for (auto carry = P::identity();; ++number) {
    const Tile tile(args, span, strip, number);
    if (tile.rows == 0) return;  // The last span may be short.
    const Arrays<P> arrays(tile_memory, args.plan);
    const Staging<P> staging(args, tile, arrays);
    staging.load(loads);
    const TileScan<P> scan(args, tile, arrays, exchange);
    if (args.plan.regime == Regime::kColumns) {
      scan.scan_columns();
    } else if (args.restarts) {
      scan.template scan_runs<true>(0, number, carry);
    } else {
      scan.template scan_runs<false>(span * args.strips.value + strip, number, carry);
    }
    staging.store();
    if (chained || number + 1 == args.tiles_per_span.value) return;
    bulk::fence();
    __syncthreads();
  }
}

/// One launch on `stream`, after a memset if the plan has scratch. The plan is made for the
/// policy's footprint, `scratch` holds `plan.scratch_bytes`, and results are aligned to 16 bytes.
template <Policy P>
cudaError_t launch(const P& policy, const Problem& problem, const Plan& plan, const Gpu& gpu,
                   void* scratch, cudaStream_t stream) {
  static_assert(Converts<P> || std::same_as<typename P::Staged, typename P::Inputs>);
  const Arguments<P> args(problem, plan, scratch, policy);
  Footprint footprint = footprint_of<P>();
  for (int k = 0; k < kMaxOperands; ++k) {
    if (!args.has_operand(k)) footprint.input_bytes[k] = 0;
  }
  if (plan.footprint != footprint) return cudaErrorInvalidValue;

  if (plan.scratch_bytes > 0) {
    const cudaError_t error = cudaMemsetAsync(scratch, 0xFF, plan.scratch_bytes, stream);
    if (error != cudaSuccess) return error;
  }
  constexpr int kDefaultSharedBytes = 48 * 1024;  // What a kernel may use without asking.
  if (plan.shared_bytes + footprint.static_shared_bytes() > kDefaultSharedBytes) {
    // Always the same limit, so that threads which launch at once cannot lower each other's.
    const cudaError_t error =
        cudaFuncSetAttribute(scan_kernel<P>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             gpu.shared_bytes - footprint.static_shared_bytes());
    if (error != cudaSuccess) return error;
  }
  scan_kernel<P><<<plan.blocks(), kThreads, plan.shared_bytes, stream>>>(args);
  return cudaGetLastError();
}

}  // namespace hotops::ops::scan::cuda
