// What the three kinds of warp in a block share: a sweep to carry out, and a ring of stages.
//
// A block *holds* 128 rows, one tile for each consumer warpgroup, and *streams* the other side past
// them. For each such job the ring carries one stage for each held operand, with a tile for each
// consumer, and then one stage for each streamed tile, with both streamed operands.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/attention/cuda/mask_summary.h"
#include "ops/attention/cuda/tile.cuh"
#include "ops/common/cuda/sm90/launch.cuh"
#include "ops/common/cuda/sm90/ring.cuh"

namespace hotops::ops::attention::cuda {

/// An operand as the copy engine reads it.
struct TileSource {
  cudaError_t describe(const Input& input, int batches, int heads, int rows, int size) {
    batch_step = input.batch_stride != 0;
    head_step = input.head_stride != 0;
    return sm90::describe(map, input.data, size,
                          {{{rows, input.row_stride},
                            {head_step ? heads : 1, input.head_stride},
                            {batch_step ? batches : 1, input.batch_stride}}},
                          kTileRows);
  }

  /// Starts copies of Tile<kSize>::kBytes in all, with zeros outside the operand.
  template <int kSize>
  __device__ void fetch(char* to, int batch, int head, int tile, uint64_t* full) const {
#pragma unroll
    for (int box = 0; box < Tile<kSize>::kBoxes; ++box) {
      const int32_t corner[] = {box * sm90::kBoxWidth, tile * kTileRows, head * head_step,
                                batch * batch_step};
      ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global, to + box * kBoxBytes, &map,
                                corner, full);
    }
  }

  CUtensorMap map;
  int batch_step;  ///< 0 where it is broadcast, and else 1.
  int head_step;
};

inline cudaError_t describe_keys_and_values(const Problem& p, TileSource (&sources)[2]) {
  if (const auto error = sources[0].describe(p.key, p.batches, p.key_heads(), p.keys, p.key_size))
    return error;
  return sources[1].describe(p.value, p.batches, p.key_heads(), p.keys, p.value_size);
}

/// For a tile of queries in the backward pass. Rows past the last query have weights of 0.
struct alignas(16) QueryNotes {
  float shift[kTileRows];
  float inverse_total[kTileRows];
  float mean[kTileRows];  ///< Of the weights' gradients, weighted.
};

/// The unit (guard.cuh) of each of a stage's two tiles.
struct alignas(16) Units {
  float of[2];
};

/// A stage of streamed tiles that was converted ahead of time, exactly as shared memory holds it.
template <int kSize>
struct alignas(128) Packed {
  char tiles[2 * Tile<kSize>::kBytes];
  Units units;
};

/// One kernel's work.
struct Sweep {
  TileSource held[2];
  TileSource streamed[2];
  Problem problem;
  MaskSummary summary;
  QueryNotes* notes;  ///< (batch, head, tile), for the backward pass.
  void* packed;       ///< Null, or the streamed side as Packed stages, by (batch, head, tile).
  /// Null for all jobs. Otherwise a word for each, by (batch, head, block), and 0 leaves it out.
  const uint64_t* chosen;
  int blocks;  ///< Of held rows, in one head.
  /// A block of threads takes the i-th and the i-th last of those in turn, which evens out the work
  /// under a triangular mask.
  bool pairs;
  int deals_per_head;  ///< Jobs, or pairs of them.
  int deals;
};

enum class Content : uint8_t { kHeld, kStreamed, kEnd };

struct alignas(16) Header {
  uint32_t word;  ///< The Content, then a byte of duties for each consumer.
  int batch;
  int head;  ///< Of queries, except in a stage of held keys or values.
  int first_held;
  int first_streamed;
  Units units;
  uint4 largest[2];  ///< For each tile, as each converting warp found it.
};

/// What a kernel is made for. `kParked` is the shared memory that a consumer keeps held rows in.
template <int kHeadSize, bool kQueriesHeld, int kHeld, int kParked>
struct Shape {
  static constexpr int kSize = kHeadSize;
  static constexpr bool kHoldsQueries = kQueriesHeld;
  static constexpr int kHeldOperands = kHeld;
  static constexpr int kParkedBytes = kParked;
  static constexpr int kStageBytes = 2 * Tile<kSize>::kBytes;
  /// Beside its tiles, a stage has a header, three barriers and perhaps notes.
  static constexpr int kExtraBytes = sizeof(Header) + 32 + (kHoldsQueries ? 0 : sizeof(QueryNotes));
  /// More would only take memory from the L1 cache, through which masks are read.
  static constexpr int kMostStages = 6;
  static constexpr int kStages =
      std::min(kMostStages, (sm90::kMaxSharedBytes - 2 * kParked) / (kStageBytes + kExtraBytes));
  static_assert(kStages >= 2);

  static constexpr int streamed_heads(const Sizes& s) {
    return kHoldsQueries ? s.key_heads() : s.heads;
  }
  static constexpr int streamed_tiles(const Sizes& s) {
    return kHoldsQueries ? s.key_tiles() : s.query_tiles();
  }
};

template <class S>
struct Shared {
  char tiles[S::kStages * S::kStageBytes + 2 * S::kParkedBytes];
  QueryNotes notes[S::kHoldsQueries ? 1 : S::kStages];
  Header headers[S::kStages];
  sm90::ConvertingRing<S::kStages> ring;

  __device__ static Shared& get() {
    extern __shared__ __align__(1024) char sweep_memory[];
    return *reinterpret_cast<Shared*>(sweep_memory);
  }

  __device__ Header& header(uint32_t turn) { return headers[ring.stage(turn)]; }
  __device__ char* tile(uint32_t turn, int which) {
    return tiles + ring.stage(turn) * S::kStageBytes + which * Tile<S::kSize>::kBytes;
  }
  __device__ uint32_t tile_address(uint32_t turn, int which) {
    return sm90::shared_address(tile(turn, which));
  }
  __device__ uint32_t parking_address(int warpgroup) {
    return sm90::shared_address(tiles) + S::kStages * S::kStageBytes + warpgroup * S::kParkedBytes;
  }
};

/// Named barriers. Each consumer has its own for parking.
inline constexpr int kConverterBarrier = 1;
inline constexpr int kParkingBarrier = 2;

}  // namespace hotops::ops::attention::cuda
