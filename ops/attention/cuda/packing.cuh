// Where many blocks stream the same tiles, a kernel converts those once, ahead of the sweep. The
// converter's instructions would otherwise compete with the consumers' in each of the blocks.
#pragma once

#include <cstdint>

#include "ops/attention/cuda/converter.cuh"

namespace hotops::ops::attention::cuda {

/// The pass over memory pays for itself once so many blocks stream each tile.
inline constexpr int kReadsWorthPacking = 14;

/// sizeof(Packed), for a head size that is known only at run time.
constexpr int packed_stage_bytes(int size) { return 2 * size * kTileRows * 4 + 128; }

/// The scratch for a sweep's packed stages, or 0 if it has none.
inline int64_t packed_bytes(const Problem& p, bool holds_queries) {
  const int64_t reads = (holds_queries ? int64_t{p.queries} * p.group : p.keys) / kBlockRows;
  if (reads < kReadsWorthPacking * (p.may_be_triangular() ? 2 : 1)) return 0;
  const int64_t tiles =
      holds_queries ? int64_t{p.key_heads()} * p.key_tiles() : int64_t{p.heads} * p.query_tiles();
  const int64_t bytes = p.batches * tiles * packed_stage_bytes(p.padded_size());
  // Padding and broadcasting can make the copy much larger than what it is a copy of.
  return bytes <= p.input_bytes() ? bytes : 0;
}

/// A block for each stage.
template <int kSize>
__global__ void __launch_bounds__(sm90::kWarpgroupSize)
    pack_kernel(const __grid_constant__ Sweep sweep, int heads, int tiles) {
  struct Memory {
    char tiles[2 * Tile<kSize>::kBytes];
    Header header;
    sm90::Ring<1> ring;
  };
  static_assert(sizeof(Memory) <= sizeof(Packed<kSize>));
  extern __shared__ __align__(1024) char pack_memory[];
  auto& memory = *reinterpret_cast<Memory*>(pack_memory);
  cudaTriggerProgrammaticLaunchCompletion();
  if (threadIdx.x == 0) {
    memory.ring.initialize(1);
    ptx::fence_proxy_async(ptx::space_shared);
    cudaGridDependencySynchronize();
    uint64_t* const full = memory.ring.expect(0, sizeof(memory.tiles));
    const int head_index = blockIdx.x / tiles;
    for (int i = 0; i < 2; ++i) {
      sweep.streamed[i].fetch<kSize>(memory.tiles + i * Tile<kSize>::kBytes, head_index / heads,
                                     head_index % heads, blockIdx.x % tiles, full);
    }
  }
  __syncthreads();
  memory.ring.await(0);
  convert_stage<kSize>(sm90::shared_address(memory.tiles), memory.header);
  ptx::fence_proxy_async(ptx::space_shared);
  __syncthreads();
  if (threadIdx.x != 0) return;
  Packed<kSize>& packed = static_cast<Packed<kSize>*>(sweep.packed)[blockIdx.x];
  ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, packed.tiles, memory.tiles,
                     sizeof(memory.tiles));
  ptx::cp_async_bulk_commit_group();
  packed.units = {{memory.header.units.of[0], memory.header.units.of[1]}};
  ptx::cp_async_bulk_wait_group(ptx::n32_t<0>());
}

/// Does nothing unless the sweep has memory for it.
template <class S>
cudaError_t pack(const Sweep& sweep, cudaStream_t stream) {
  static_assert(sizeof(Packed<S::kSize>) == packed_stage_bytes(S::kSize));
  if (!sweep.packed) return cudaSuccess;
  const int heads = S::streamed_heads(sweep.problem);
  const int tiles = S::streamed_tiles(sweep.problem);
  return sm90::launch(pack_kernel<S::kSize>,
                      {.grid = sweep.problem.batches * heads * tiles,
                       .threads = sm90::kWarpgroupSize,
                       .shared_bytes = sizeof(Packed<S::kSize>)},
                      stream, sweep, heads, tiles);
}

}  // namespace hotops::ops::attention::cuda
