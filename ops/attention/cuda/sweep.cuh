// The kernel that the forward pass and each part of the backward pass are instances of. Blocks are
// persistent, and have four warpgroups: two consumers, the converter, and the loader's.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/attention/cuda/converter.cuh"
#include "ops/attention/cuda/loader.cuh"
#include "ops/common/cuda/registers.cuh"
#include "ops/common/gpu.h"
#include "ops/common/integers.h"

namespace hotops::ops::attention::cuda {

inline constexpr int kThreads = 4 * sm90::kWarpgroupSize;

/// Registers per thread. The four warpgroups have 512 between them.
inline constexpr int kConsumerRegisters = 200;
inline constexpr int kConverterRegisters = 88;
inline constexpr int kLoaderRegisters = 24;

/// A converted stage, as a consumer sees it.
template <class S>
class Stage {
 public:
  __device__ explicit Stage(int warpgroup, uint32_t turn = 0) : warpgroup_(warpgroup), turn_(turn) {
    shared().ring.await_converted(turn);
    const uint32_t word = uniform(static_cast<int>(header().word));
    content_ = static_cast<Content>(word);
    duties_ = word >> (8 + 8 * warpgroup);
  }

  __device__ Stage next() const { return Stage(warpgroup_, shared().ring.next(turn_)); }

  __device__ bool has(Content content) const { return content_ == content; }
  __device__ bool asks(uint32_t duty) const { return duties_ & duty; }
  __device__ const Header& header() const { return shared().header(turn_); }
  __device__ const QueryNotes& notes() const { return shared().notes[shared().ring.stage(turn_)]; }
  __device__ float unit(int which) const { return header().units.of[which]; }
  __device__ uint32_t tile(int which) const { return shared().tile_address(turn_, which); }
  __device__ uint32_t parking() const { return shared().parking_address(warpgroup()); }

  __device__ void release() const { shared().ring.release_used_by_thread(turn_); }
  __device__ void release_after_loads() const { shared().ring.release_by_thread(turn_); }

  __device__ int warpgroup() const { return warpgroup_; }

 private:
  __device__ static Shared<S>& shared() { return Shared<S>::get(); }

  int warpgroup_;
  uint32_t turn_;
  Content content_;
  uint32_t duties_;
};

/// Which rows a block holds.
struct Job {
  __device__ explicit Job(const Header& header)
      : batch(header.batch), head(header.head), first_row(header.first_held) {}

  __device__ int row(int h) const { return first_row + own_row(h); }

  int batch;
  int head;
  int first_row;
};

/// `Consumer` has a Shape `S`, and `run` works through the stages from the first to the end.
/// `extra` is whatever else it needs.
template <class Consumer, class Extra>
__global__ void __launch_bounds__(kThreads, 1)
    sweep_kernel(const __grid_constant__ Sweep sweep, const __grid_constant__ Extra extra) {
  using S = typename Consumer::S;
  if (threadIdx.x == 0) {
    Shared<S>::get().ring.initialize(sm90::kWarpgroupSize, 2 * sm90::kWarpgroupSize);
    ptx::fence_proxy_async(ptx::space_shared);
  }
  __syncthreads();

  const int warpgroup = uniform(own_warpgroup());
  if (warpgroup < 2) {
    sm90::take_registers<kConsumerRegisters>();
    Consumer::run(Stage<S>(warpgroup), sweep, extra);
  } else if (warpgroup == 2) {
    sm90::give_up_registers<kConverterRegisters>();
    convert_stages<S>(sweep);
  } else {
    sm90::give_up_registers<kLoaderRegisters>();
    if (uniform(threadIdx.x / kWarpSize % 4) == 0) Loader<S>(sweep).run();
  }
}

/// Shares out the jobs of `sweep`, which is complete but for that.
template <class Consumer, class Extra>
cudaError_t launch_sweep(Sweep sweep, const Gpu& gpu, cudaStream_t stream, const Extra& extra) {
  using S = typename Consumer::S;
  static_assert(sizeof(Shared<S>) <= sm90::kMaxSharedBytes);
  const Problem& p = sweep.problem;
  const int heads = p.batches * (S::kHoldsQueries ? p.heads : p.key_heads());
  sweep.blocks = ceil_div<int>(S::kHoldsQueries ? p.queries : p.keys, kBlockRows);
  sweep.pairs = p.may_be_triangular() && heads * sweep.blocks > gpu.sm_count;
  sweep.deals_per_head = ceil_div<int>(sweep.blocks, sweep.pairs ? 2 : 1);
  sweep.deals = heads * sweep.deals_per_head;
  return sm90::launch(sweep_kernel<Consumer, Extra>,
                      {.grid = std::min(sweep.deals, gpu.sm_count),
                       .threads = kThreads,
                       .shared_bytes = sizeof(Shared<S>)},
                      stream, sweep, extra);
}

/// Calls `function` with the padded head size as a type.
template <class Function>
cudaError_t with_head_size(const Sizes& sizes, const Function& function) {
  switch (sizes.padded_size()) {
    case 32:
      return function(std::integral_constant<int, 32>());
    case 64:
      return function(std::integral_constant<int, 64>());
    case 96:
      return function(std::integral_constant<int, 96>());
    default:
      return function(std::integral_constant<int, kLargestHeadSize>());
  }
}

}  // namespace hotops::ops::attention::cuda
