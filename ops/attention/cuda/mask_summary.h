// One byte for each tile of queries and tile of keys, which says whether the mask rules all of it
// out, leaves all of it alone, or must be read.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ops/attention/problem.h"

namespace hotops::ops::attention::cuda {

/// What a warpgroup must do about one tile of scores. 0 is nothing special.
namespace duty {
inline constexpr uint32_t kSkip = 1;
inline constexpr uint32_t kReadMask = 2;
inline constexpr uint32_t kTrim = 4;  ///< It crosses the causal diagonal, or the last key.
}  // namespace duty

/// It is broadcast where the mask is.
struct MaskSummary {
  MaskSummary() = default;
  MaskSummary(const Problem& problem, void* memory);

  constexpr int64_t bytes() const { return int64_t{batches} * heads * query_tiles * key_tiles; }

  constexpr uint32_t duties(int batch, int head, int query_tile, int key_tile) const {
    const int64_t slice = int64_t{batches > 1 ? batch : 0} * heads + (heads > 1 ? head : 0);
    return data[(slice * query_tiles + (query_tiles > 1 ? query_tile : 0)) * key_tiles + key_tile];
  }

  uint8_t* data = nullptr;
  int batches = 0;  ///< 0 if there is no mask.
  int heads = 0;
  int query_tiles = 0;
  int key_tiles = 0;
};

/// Does nothing if there is no mask.
cudaError_t summarize(const Problem& problem, const MaskSummary& summary, cudaStream_t stream);

}  // namespace hotops::ops::attention::cuda
