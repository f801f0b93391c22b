// One warp walks through the block's jobs, leaves out the tiles that no consumer needs, and has the
// copy engine bring the rest. The other warps learn what to do from each stage's header alone.
#pragma once

#include <cstdint>

#include "ops/attention/cuda/stages.cuh"
#include "ops/common/cuda/prefetch.cuh"

namespace hotops::ops::attention::cuda {

template <class S>
class Loader {
 public:
  __device__ explicit Loader(const Sweep& sweep) : sweep_(sweep), shared_(Shared<S>::get()) {}

  __device__ void run() {
    const Problem& p = sweep_.problem;
    const uint32_t heads = S::kHoldsQueries ? p.heads : p.key_heads();
    cudaGridDependencySynchronize();
    for (uint32_t deal = blockIdx.x; deal < static_cast<uint32_t>(sweep_.deals);
         deal += gridDim.x) {
      const uint32_t head_index = deal / sweep_.deals_per_head;
      batch_ = head_index / heads;
      head_ = head_index % heads;
      // Under a causal mask the last queries and the first keys have most to do, and go first.
      const int nth = deal % sweep_.deals_per_head;
      block_ = S::kHoldsQueries ? sweep_.blocks - 1 - nth : nth;
      for (int left = sweep_.pairs && 2 * nth + 1 < sweep_.blocks ? 2 : 1; left > 0; --left) {
        if (!sweep_.chosen || sweep_.chosen[head_index * sweep_.blocks + block_] != 0) load_job();
        block_ = sweep_.blocks - 1 - block_;
      }
    }
    if (is_first_lane()) claim(static_cast<uint32_t>(Content::kEnd), 0, 0, 0);
  }

 private:
  static constexpr uint32_t kBothSkip = duty::kSkip << 8 | duty::kSkip << 16;
  static constexpr uint32_t kEitherReads = duty::kReadMask << 8 | duty::kReadMask << 16;

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ static bool is_first_lane() { return lane() == 0; }

  __device__ void load_job() {
#pragma unroll
    for (int operand = 0; operand < S::kHeldOperands; ++operand) {
      if (is_first_lane()) {
        uint64_t* const full =
            claim(static_cast<uint32_t>(Content::kHeld), head_, 0, S::kStageBytes);
        fetch(sweep_.held[operand], 0, head_, 2 * block_, full);
        fetch(sweep_.held[operand], 1, head_, 2 * block_ + 1, full);
      }
      turn_ = shared_.ring.next(turn_);
    }
    const int group = sweep_.problem.group;
    if constexpr (S::kHoldsQueries) {
      stream(head_, static_cast<uint32_t>(head_) / group);
    } else {
      for (int head = head_ * group; head < (head_ + 1) * group; ++head) stream(head, head);
    }
  }

  /// Each lane works out the duties of one tile.
  __device__ void stream(int query_head, int streamed_head) {
    const Problem& p = sweep_.problem;
    int end = S::streamed_tiles(p);
    if (S::kHoldsQueries && p.causal) end = min(end, 2 * block_ + 2);
    for (int first = !S::kHoldsQueries && p.causal ? 2 * block_ : 0; first < end;
         first += kWarpSize) {
      const uint32_t mine = static_cast<uint32_t>(Content::kStreamed) |
                            duties(query_head, 2 * block_, first + lane()) << 8 |
                            duties(query_head, 2 * block_ + 1, first + lane()) << 16;
      for (uint32_t needed = __ballot_sync(kAllLanes, (mine & kBothSkip) != kBothSkip); needed != 0;
           needed &= needed - 1) {
        const int offset = __ffs(static_cast<int>(needed)) - 1;
        const uint32_t word = __shfl_sync(kAllLanes, mine, offset);
        if (is_first_lane()) load_streamed(word, query_head, streamed_head, first + offset);
        __syncwarp();
        if (word & kEitherReads) prefetch_mask(query_head, first + offset);
        turn_ = shared_.ring.next(turn_);
      }
    }
  }

  __device__ uint32_t duties(int query_head, int held_tile, int streamed_tile) const {
    const Problem& p = sweep_.problem;
    const int query_tile = S::kHoldsQueries ? held_tile : streamed_tile;
    const int key_tile = S::kHoldsQueries ? streamed_tile : held_tile;
    if (query_tile * kTileRows >= p.queries || key_tile * kTileRows >= p.keys ||
        (p.causal && key_tile > query_tile)) {
      return duty::kSkip;
    }
    const bool is_trimmed =
        (p.causal && key_tile == query_tile) || (key_tile + 1) * kTileRows > p.keys;
    return (is_trimmed ? duty::kTrim : 0) |
           (p.mask.data ? sweep_.summary.duties(batch_, query_head, query_tile, key_tile) : 0);
  }

  __device__ void load_streamed(uint32_t word, int query_head, int streamed_head, int tile) {
    constexpr uint32_t kNoteBytes = S::kHoldsQueries ? 0 : sizeof(QueryNotes);
    const Problem& p = sweep_.problem;
    const uint32_t unit_bytes = sweep_.packed ? sizeof(Units) : 0;
    uint64_t* const full = claim(word, query_head, tile, S::kStageBytes + unit_bytes + kNoteBytes);
    const uint32_t index =
        (batch_ * S::streamed_heads(p) + streamed_head) * S::streamed_tiles(p) + tile;
    if (sweep_.packed) {
      const auto& packed = static_cast<const Packed<S::kSize>*>(sweep_.packed)[index];
      copy(shared_.tile(turn_, 0), packed.tiles, S::kStageBytes, full);
      copy(&shared_.header(turn_).units, &packed.units, sizeof(Units), full);
    } else {
      fetch(sweep_.streamed[0], 0, streamed_head, tile, full);
      fetch(sweep_.streamed[1], 1, streamed_head, tile, full);
    }
    if constexpr (!S::kHoldsQueries)
      copy(&shared_.notes[shared_.ring.stage(turn_)], sweep_.notes + index, kNoteBytes, full);
  }

  /// The consumers read a mask themselves, and have time to wait for L2 but not for memory.
  __device__ void prefetch_mask(int query_head, int tile) const {
    const Problem& p = sweep_.problem;
    if (p.mask.key_stride != 1 || p.mask.is_bool) return;
    constexpr int kLine = 32;
    constexpr int kLinesAcross = (S::kHoldsQueries ? kTileRows : kBlockRows) / kLine;
    const int first_query = S::kHoldsQueries ? block_ * kBlockRows : tile * kTileRows;
    const int first_key = S::kHoldsQueries ? tile * kTileRows : block_ * kBlockRows;
    const int key = first_key + lane() % kLinesAcross * kLine;
    if (key >= p.keys) return;
    const int end = min(p.queries, first_query + (S::kHoldsQueries ? kBlockRows : kTileRows));
#pragma unroll 1
    for (int query = first_query + lane() / kLinesAcross; query < end;
         query += kWarpSize / kLinesAcross) {
      prefetch_to_l2(p.mask.at<float>(batch_, query_head, query, key));
    }
  }

  __device__ uint64_t* claim(uint32_t word, int head, int tile, uint32_t bytes) {
    shared_.ring.template await_free</*kDozes=*/true>(turn_);
    Header& header = shared_.header(turn_);
    header.word = word;
    header.batch = batch_;
    header.head = head;
    header.first_held = block_ * kBlockRows;
    header.first_streamed = tile * kTileRows;
    return shared_.ring.expect(turn_, bytes);
  }

  __device__ void fetch(const TileSource& source, int which, int head, int tile, uint64_t* full) {
    source.fetch<S::kSize>(shared_.tile(turn_, which), batch_, head, tile, full);
  }

  __device__ static void copy(void* to, const void* from, uint32_t bytes, uint64_t* full) {
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, to, from, bytes, full);
  }

  const Sweep& sweep_;
  Shared<S>& shared_;
  uint32_t turn_ = 0;
  int batch_ = 0;
  int head_ = 0;  ///< Of the held rows.
  int block_ = 0;
};

}  // namespace hotops::ops::attention::cuda
