// Computes again what the guard refused. On ordinary data that is nothing, and the kernel ends
// after one load.
#pragma once

#include <cstdint>

#include "ops/matmul/cuda/repair_jobs.cuh"
#include "ops/matmul/cuda/repair_patch.cuh"
#include "ops/matmul/cuda/repair_tile.cuh"

namespace hotops::ops::matmul::cuda {

struct RepairShared {
  TileRepairShared tile;
  PatchSums patch_sums;
  RepairDealer::Shared jobs;
};

/// `job_at(n)` gives the n-th of `count` jobs. The fewer there are, the more warps share each.
template <class Function>
__device__ void repair_patches(const MatmulArguments& args, int count, const Function& job_at,
                               PatchSums& sums) {
  const int warp = uniform(threadIdx.x / kWarpSize);
#pragma unroll 1
  for (int done = 0; done < count;) {
    const int together = 1 << (31 - __clz(min(count - done, kRepairWarps)));
    const int warps = kRepairWarps / together;
    repair_patch(args, find_patch(args, job_at(done + warp / warps)), warps, sums);
    done += together;
  }
}

__global__ void __launch_bounds__(kRepairThreads, 1)
    repair_kernel(const __grid_constant__ MatmulArguments args) {
  extern __shared__ __align__(1024) char repair_memory[];
  auto& shared = *reinterpret_cast<RepairShared*>(repair_memory);
  const RepairJobs& tiles = shared.jobs.tiles;
  const RepairJobs& patches = shared.jobs.patches;
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
  if (uniform(args.alarm()) == 0) return;

  RepairDealer dealer;
#pragma unroll 1
  for (uint32_t first = 0; first < Tile::count(args.plan); first += kRepairThreads) {
    dealer.deal(args, first + threadIdx.x, shared.jobs);
    repair_patches(args, patches.size(), [&](int n) { return patches[n]; }, shared.patch_sums);
#pragma unroll 1
    for (int job = 0; job < tiles.size(); ++job) {
      const RepairJob whole = tiles[job];
      if (repair_tile(args, Region(args, Tile(args.plan, whole.tile)), shared.tile)) continue;
      repair_patches(
          args, whole.patches, [&](int n) { return RepairJob{whole.tile, n}; }, shared.patch_sums);
    }
  }
}

}  // namespace hotops::ops::matmul::cuda
