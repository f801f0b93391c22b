// Turns the guard's flags into jobs: patches to compute one by one, and tiles to compute whole.
//
// Every block reads all flags and numbers the jobs alike. So they are dealt out evenly with no
// queue, and the same input always takes the same way.
#pragma once

#include <cub/block/block_scan.cuh>

#include <cstdint>

#include "ops/split/repair/region.cuh"

namespace hotops::ops::split {

struct RepairJob {
  uint32_t tile;
  int patches;  ///< For a whole tile, how many are refused. For one patch, how many come before it.
};

struct RepairJobs {
  __device__ void add(RepairJob job) { list[atomicInc(&count, kRepairThreads)] = job; }

  /// A whole warp calls these two together.
  __device__ int size() const { return uniform(count); }
  __device__ RepairJob operator[](int n) const {
    return {static_cast<uint32_t>(uniform(list[n].tile)), uniform(list[n].patches)};
  }

  RepairJob list[kRepairThreads];
  uint32_t count;
};

class RepairDealer {
  /// Counts the tiles with any refused patch, and the *dense* ones among them: those with so many
  /// that computing the whole tile is cheaper.
  struct Tally {
    __device__ Tally operator+(const Tally& other) const {
      return {tiles + other.tiles, patches + other.patches, dense_tiles + other.dense_tiles,
              dense_patches + other.dense_patches};
    }

    int tiles;
    int patches;
    int dense_tiles;
    int dense_patches;
  };
  using Scan = cub::BlockScan<Tally, kRepairThreads, cub::BLOCK_SCAN_WARP_SCANS>;

 public:
  struct Shared {
    Scan::TempStorage scan;
    RepairJobs tiles;
    RepairJobs patches;
  };

  /// Lists this block's share of the jobs in one tile per thread.
  __device__ void deal(const Work& work, uint32_t tile, Shared& shared) {
    const int blocks = gridDim.x;
    const int tile_cost = min(work.plan.patches_per_tile, blocks);
    const int patches = count_refused(work, tile);
    const bool dense = patches > tile_cost;
    Tally before;
    Tally all;
    __syncthreads();
    if (thread_number() == 0) shared.tiles.count = shared.patches.count = 0;
    const Tally mine{patches > 0, patches, dense, dense ? patches : 0};
    Scan(shared.scan).ExclusiveScan(mine, before, Tally{}, ::cuda::std::plus<>{}, all);

    // The busiest block sets the time, so with few jobs it may pay to treat all tiles alike.
    const auto each = [&](int jobs) { return (jobs + blocks - 1) / blocks; };
    const int mixed = each(all.dense_tiles) * tile_cost + each(all.patches - all.dense_patches);
    const int all_whole = each(all.tiles) * tile_cost;
    const bool none_is_whole = each(all.patches) <= min(min(mixed, all_whole), kRepairThreads);
    // Whole tiles in x, and single patches in y.
    const auto jobs_in = [&](const Tally& tally) -> int2 {
      if (none_is_whole) return {0, tally.patches};
      if (all_whole <= mixed) return {tally.tiles, 0};
      return {tally.dense_tiles, tally.patches - tally.dense_patches};
    };

    // Tiles go from the first block up, and patches from the last down.
    if (jobs_in(mine).x > 0 && (dealt_.x + jobs_in(before).x) % blocks == blockIdx.x)
      shared.tiles.add({tile, patches});
    for (int n = blocks - 1 - (dealt_.y + jobs_in(before).y + blockIdx.x) % blocks;
         n < jobs_in(mine).y; n += blocks) {
      shared.patches.add({tile, n});
    }
    dealt_ = {(dealt_.x + jobs_in(all).x) % blocks, (dealt_.y + jobs_in(all).y) % blocks};
    __syncthreads();
  }

 private:
  __device__ static int count_refused(const Work& work, uint32_t tile) {
    if (tile >= Tile::count(work.plan)) return 0;
    int patches = 0;
    for (int i = 0; i < kPatchRows; i += 4) {
      const uint4 words = *reinterpret_cast<const uint4*>(work.flags(tile) + i);
      patches += __popc(words.x) + __popc(words.y) + __popc(words.z) + __popc(words.w);
    }
    return patches;
  }

  int2 dealt_{};  ///< Tiles and patches so far, modulo the blocks.
};

/// Where a job's patch lies. A whole warp calls this.
__device__ inline Region find_patch(const Work& work, const Tile& tile, RepairJob job) {
  const int lane = thread_number() % kWarpSize;
  const uint32_t words = work.flags(job.tile)[lane % kPatchRows];
  int row = 0;
  uint32_t word = __shfl_sync(kAllLanes, words, row);
  while (job.patches >= __popc(word)) {
    job.patches -= __popc(word);
    word = __shfl_sync(kAllLanes, words, ++row);
  }
  const int column = __popc(__ballot_sync(kAllLanes, __popc(word << (31 - lane)) <= job.patches));
  return Region(work, tile, row * kPatch, column * kPatch);
}

}  // namespace hotops::ops::split
