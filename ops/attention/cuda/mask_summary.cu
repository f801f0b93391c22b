// A block takes one tile of queries, and each of its warps a tile of keys at a time. A warp stops
// reading once it knows that the mask must be read anyway, so a dense bias costs little here.
//
// Many models mask with the lowest float. That rules a key out only if its query has a better one:
// a query that is masked like this throughout gives all its keys the same weight.
#include "ops/attention/cuda/mask_summary.h"

#include <algorithm>

#include "ops/common/cuda/prefetch.cuh"
#include "ops/common/cuda/sm90/launch.cuh"
#include "ops/common/cuda/sm90/ptx.cuh"
#include "ops/common/cuda/warp.cuh"

namespace hotops::ops::attention::cuda {
namespace {

constexpr int kMostWarps = 32;
constexpr int kRowsAtOnce = 16;

/// The kinds of element, as bits.
constexpr uint32_t kClear = 1;   ///< True, or 0.
constexpr uint32_t kOut = 2;     ///< False, or -inf.
constexpr uint32_t kLowest = 4;  ///< In the last octave of floats.
constexpr uint32_t kOther = 8;

/// An element above this outweighs every one of kLowest.
constexpr float kBetter = -0x1p100F;

__device__ uint32_t kind_of(uint8_t element) { return element != 0 ? kClear : kOut; }

__device__ uint32_t kind_of(float element) {
  if (element <= -0x1p127F) return isinf(element) ? kOut : kLowest;
  return element == 0 ? kClear : kOther;
}

__device__ bool is_mixed(uint32_t kinds) { return kinds != kClear && (kinds & (kClear | kOther)); }

/// One tile of queries, by all keys.
template <class T>
struct Strip {
  const T* first;
  int64_t query_stride;
  int64_t key_stride;
  int rows;
  int keys;

  /// Places outside read as the nearest inside.
  __device__ T operator()(int row, int key) const {
    return first[min(row, rows - 1) * query_stride + min(key, keys - 1) * key_stride];
  }

  __device__ void prefetch(int key_tile) const {
    for (int row = threadIdx.x % kWarpSize; row < rows; row += kWarpSize) {
      for (int key = key_tile * kTileRows; key < min(keys, (key_tile + 1) * kTileRows);
           key += 128 / sizeof(T))
        prefetch_to_l2(first + row * query_stride + key * key_stride);
    }
  }

  /// The first row alone shows a bias for what it is.
  __device__ uint32_t kinds_in(int key_tile) const {
    const int key = key_tile * kTileRows + threadIdx.x % kWarpSize;
    if (sizeof(T) == 1) prefetch(key_tile);
    uint32_t kinds = __reduce_or_sync(kAllLanes, kind_of((*this)(0, key)));
    if (sizeof(T) > 1 && !is_mixed(kinds)) prefetch(key_tile);
    for (int row = 0; row < rows && !is_mixed(kinds); row += kRowsAtOnce) {
#pragma unroll
      for (int i = 0; i < kRowsAtOnce; ++i)
        kinds |= kind_of((*this)(row + i, key)) | kind_of((*this)(row + i, key + kWarpSize));
      kinds = __reduce_or_sync(kAllLanes, kinds);
    }
    return kinds;
  }

  __device__ bool has_better_key(int row, int last_key) const {
    for (int key = 0; key <= last_key; key += 4 * kWarpSize) {
      bool found = false;
#pragma unroll
      for (int i = 0; i < 4; ++i)
        found |= (*this)(row, min(key + i * kWarpSize + static_cast<int>(threadIdx.x % kWarpSize),
                                  last_key)) > kBetter;
      if (__any_sync(kAllLanes, found)) return true;
    }
    return false;
  }
};

template <class T>
__global__ void __launch_bounds__(kMostWarps* kWarpSize)
    summarize_kernel(const Problem problem, const MaskSummary summary) {
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
  const Mask& mask = problem.mask;
  const int slice = blockIdx.x / summary.query_tiles;
  const int first_query = blockIdx.x % summary.query_tiles * kTileRows;
  const Strip<T> strip{mask.at<T>(slice / summary.heads, slice % summary.heads, first_query, 0),
                       mask.query_stride, mask.key_stride,
                       mask.query_stride == 0 ? 1 : min(kTileRows, problem.queries - first_query),
                       problem.keys};
  uint8_t* const bytes = summary.data + int64_t{blockIdx.x} * summary.key_tiles;
  const int warp = threadIdx.x / kWarpSize;
  const int warps = blockDim.x / kWarpSize;

  bool needs_better = false;
  for (int tile = warp; tile < summary.key_tiles; tile += warps) {
    const uint32_t kinds = strip.kinds_in(tile);
    needs_better |= !is_mixed(kinds) && (kinds & kLowest);
    if (threadIdx.x % kWarpSize == 0) bytes[tile] = kinds;
  }
  bool has_better = true;
  if (__syncthreads_or(needs_better)) {
    for (int row = warp; row < strip.rows; row += warps)
      has_better &= strip.has_better_key(
          row, min(problem.keys - 1, problem.causal ? first_query + row : problem.keys));
    has_better = __syncthreads_and(has_better);
  }
  for (int tile = threadIdx.x; tile < summary.key_tiles; tile += blockDim.x) {
    const uint32_t kinds = bytes[tile];
    const bool is_read = is_mixed(kinds) || ((kinds & kLowest) && !has_better);
    bytes[tile] = is_read ? duty::kReadMask : kinds == kClear ? 0 : duty::kSkip;
  }
}

}  // namespace

MaskSummary::MaskSummary(const Problem& problem, void* memory) {
  const Mask& mask = problem.mask;
  if (!mask.data) return;
  data = static_cast<uint8_t*>(memory);
  batches = mask.batch_stride == 0 ? 1 : problem.batches;
  heads = mask.head_stride == 0 ? 1 : problem.heads;
  query_tiles = mask.query_stride == 0 ? 1 : problem.query_tiles();
  key_tiles = problem.key_tiles();
}

cudaError_t summarize(const Problem& problem, const MaskSummary& summary, cudaStream_t stream) {
  if (!problem.mask.data) return cudaSuccess;
  const auto blocks = static_cast<unsigned>(summary.bytes() / summary.key_tiles);
  // Few blocks are bound by latency, which more warps hide when they look for better keys.
  const int warps = blocks < 256 ? kMostWarps : std::min(summary.key_tiles, kMostWarps);
  return sm90::launch(problem.mask.is_bool ? summarize_kernel<uint8_t> : summarize_kernel<float>,
                      {.grid = blocks, .threads = warps * kWarpSize}, stream, problem, summary);
}

}  // namespace hotops::ops::attention::cuda
