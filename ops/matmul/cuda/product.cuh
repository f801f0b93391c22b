// The tensor-core kernel: persistent, warp-specialised, in clusters of two blocks.
//
// A block computes 128 rows of a tile. Its producer warps keep three rings full by TMA: raw FP32
// `a` for each consumer, and packed b, of which each block fetches one plane and multicasts it to
// both. Two consumer warpgroups take turns at the tensor cores: while one's products run, the other
// adds its last chunk to its FP32 sums and splits its next chunk of `a` in registers.
#pragma once

#include <cooperative_groups.h>
#include <cuda.h>

#include <cstdint>

#include "ops/matmul/cuda/accumulator.cuh"
#include "ops/matmul/cuda/epilogue.cuh"
#include "ops/matmul/cuda/ring.cuh"

namespace hotops::ops::cuda {

inline constexpr int kConsumers = kBlockRows / kWarpgroupRows;
inline constexpr int kConsumerThreads = kConsumers * kWarpgroupSize;
inline constexpr int kProductThreads = kConsumerThreads + kWarpgroupSize;
inline constexpr int kConsumerRegisters = 240;
inline constexpr int kProducerRegisters = 24;

/// One tile over one slice of K. Units run down bands of row tiles, so that those in flight
/// together cover a square of the result and share their operands in L2.
struct Unit {
  static constexpr uint32_t kBand = 8;

  __device__ Unit(const MatmulPlan& plan, uint32_t number) {
    const uint32_t tiles = plan.row_tiles * plan.column_tiles;
    slice = number / tiles;
    const uint32_t tile = number % tiles;
    const uint32_t band_start = tile / (kBand * plan.column_tiles) * kBand;
    const uint32_t height = min(kBand, plan.row_tiles - band_start);
    const uint32_t in_band = tile - band_start * plan.column_tiles;
    first_row =
        (band_start + in_band % height) * kClusterRows + blockIdx.x % kClusterBlocks * kBlockRows;
    column_tile = in_band / height;
    first_chunk = slice * plan.slice_chunks;
    end_chunk = min(first_chunk + plan.slice_chunks, plan.chunks);
  }

  int slice;
  int first_row;  ///< Of this block.
  int column_tile;
  int first_chunk;
  int end_chunk;
};

template <class Function>
__device__ void for_each_unit(const MatmulPlan& plan, const Function& function) {
  const uint32_t units = plan.row_tiles * plan.column_tiles * plan.slices;
  for (uint32_t number = blockIdx.x / kClusterBlocks; number < units;
       number += gridDim.x / kClusterBlocks) {
    function(number);
  }
}

template <int kColumns>
struct ProductShared {
  static constexpr int kPlaneBytes = kColumns * kPackedRowBytes;
  /// As many as fit. A stage of `a` is free again once it is in registers, so it needs fewer.
  static constexpr int kBStages = kColumns == kWideTile ? 3 : 4;
  static constexpr int kAStages = 2;
  using ARing = Ring<kAStages>;
  using BRing = Ring<kBStages>;

  char b[kBStages][2 * kPlaneBytes];
  char a[kConsumers][kAStages][2 * kBoxBytes];
  typename Epilogue<kColumns>::Table table;
  WarpBuffer warp_buffers[kConsumerThreads / kWarpSize];
  BRing b_ring;
  ARing a_rings[kConsumers];
  Ring<1> table_ring;

  __device__ void initialize() {
    constexpr int kWarps = kConsumerThreads / kWarpSize;
    b_ring.initialize(kClusterBlocks * kWarps);
    for (ARing& ring : a_rings) ring.initialize(kWarps / kConsumers);
    table_ring.initialize(kConsumerThreads);
    ptx::fence_mbarrier_init(ptx::sem_release, ptx::scope_cluster);
  }
};

template <int kColumns, bool kByRows>
__device__ void produce_a(const MatmulPlan& plan, const CUtensorMap& map,
                          ProductShared<kColumns>& shared, int consumer) {
  auto& ring = shared.a_rings[consumer];
  uint32_t turn = 0;
  for_each_unit(plan, [&](uint32_t number) {
    const Unit unit(plan, number);
    const int row = unit.first_row + consumer * kWarpgroupRows;
#pragma unroll 1
    for (int chunk = unit.first_chunk; chunk < unit.end_chunk; ++chunk, turn = ring.next(turn)) {
      uint64_t* const full = ring.claim(turn, 2 * kBoxBytes);
      for (int box = 0; box < 2; ++box) {
        const int step = chunk * kChunk;
        const int32_t corner[] = {(kByRows ? step : row) + box * kBoxWidth, kByRows ? row : step};
        ptx::cp_async_bulk_tensor(ptx::space_cluster, ptx::space_global,
                                  shared.a[consumer][ring.stage(turn)] + box * kBoxBytes, &map,
                                  corner, full);
      }
    }
  });
}

template <int kColumns>
__device__ void produce_b(const MatmulArguments& args, ProductShared<kColumns>& shared) {
  constexpr uint32_t kPlaneBytes = ProductShared<kColumns>::kPlaneBytes;
  constexpr uint16_t kBothBlocks = 0b11;
  const uint32_t plane = blockIdx.x % kClusterBlocks * kPlaneBytes;
  auto& ring = shared.b_ring;
  uint32_t turn = 0;
  cudaGridDependencySynchronize();
  for_each_unit(args.plan, [&](uint32_t number) {
    const Unit unit(args.plan, number);
#pragma unroll 1
    for (int chunk = unit.first_chunk; chunk < unit.end_chunk; ++chunk, turn = ring.next(turn)) {
      uint64_t* const full = ring.claim(turn, 2 * kPlaneBytes);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, shared.b[ring.stage(turn)] + plane,
                         args.packed(unit.column_tile, chunk) + plane, uint32_t{kPlaneBytes}, full,
                         uint16_t{kBothBlocks});
    }
  });
}

template <int kColumns>
__device__ void produce_tables(const MatmulArguments& args, ProductShared<kColumns>& shared) {
  uint32_t turn = 0;
  cudaGridDependencySynchronize();
  for_each_unit(args.plan, [&](uint32_t number) {
    const uint32_t bytes = sizeof(shared.table);
    uint64_t* const full = shared.table_ring.claim(turn, bytes);
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, shared.table,
                       args.table(Unit(args.plan, number).column_tile), bytes, full);
    turn = shared.table_ring.next(turn);
  });
}

template <int kColumns, bool kByRows>
__device__ void consume(const MatmulArguments& args, ProductShared<kColumns>& shared,
                        int consumer) {
  // Named barrier 1 + c is consumer c's turn at the tensor cores.
  const auto await_turn = [&] { wait_at_named_barrier<kConsumerThreads>(1 + consumer); };
  const auto pass_turn = [&] { pass_named_barrier<kConsumerThreads>(2 - consumer); };
  auto& a_ring = shared.a_rings[consumer];
  const uint32_t a_first = shared_address(shared.a[consumer]) + RawChunk<kByRows>::thread_offset();
  uint32_t a_turn = 0;
  uint32_t b_turn = 0;
  uint32_t table_turn = 0;
  if (consumer == 1) pass_turn();

  for_each_unit(args.plan, [&](uint32_t number) {
    const Unit unit(args.plan, number);
    Accumulator<kColumns> accumulator;
    int chunks = unit.end_chunk - unit.first_chunk;
#pragma unroll 1
    do {
      a_ring.await(a_turn);
      const RawChunk<kByRows> raw(a_first + a_ring.stage(a_turn) * 2 * kBoxBytes);
      const Fragments fragments = accumulator.split_chunk(raw);
      shared.b_ring.await(b_turn);
      a_ring.release_after_loads(a_turn);
      a_turn = a_ring.next(a_turn);

      await_turn();
      accumulator.start_products(fragments, shared_address(shared.b[shared.b_ring.stage(b_turn)]));
      pass_turn();
      accumulator.await_products();
      shared.b_ring.template release<kClusterBlocks>(b_turn);
      b_turn = shared.b_ring.next(b_turn);
      accumulator.add_chunk();
    } while (--chunks > 0);

    // Working the unit out again leaves the loop above its registers.
    pin(number);
    const Unit done(args.plan, number);
    const Epilogue<kColumns> epilogue(args, accumulator, done.first_row + consumer * kWarpgroupRows,
                                      done.column_tile, done.slice);
    shared.table_ring.await(table_turn);
    epilogue.guard(shared.table);
    epilogue.scale_and_add_bias(shared.table);
    shared.table_ring.release_by_thread(table_turn);
    table_turn = shared.table_ring.next(table_turn);
    epilogue.activate_and_store(shared.warp_buffers[threadIdx.x / kWarpSize]);
  });
  if (consumer == 0) await_turn();
}

/// `a_map` describes `a` by rows of K if kByRows, and else by columns.
template <int kColumns, bool kByRows>
__global__ void __launch_bounds__(kProductThreads, 1)
    product_kernel(const __grid_constant__ MatmulArguments args,
                   const __grid_constant__ CUtensorMap a_map) {
  extern __shared__ __align__(1024) char product_memory[];
  auto& shared = *reinterpret_cast<ProductShared<kColumns>*>(product_memory);
  const auto cluster = cooperative_groups::this_cluster();
  if (threadIdx.x == 0) shared.initialize();
  cluster.sync();
  cudaTriggerProgrammaticLaunchCompletion();

  // The shuffle shows the compiler that a warp has one role, so it can use uniform registers.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  const int producer = warp - kConsumerThreads / kWarpSize;
  if (producer < 0) {
    take_registers<kConsumerRegisters>();
    consume<kColumns, kByRows>(args, shared, warp / 4);
  } else {
    give_up_registers<kProducerRegisters>();
    if (threadIdx.x % kWarpSize == 0) {
      if (producer < kConsumers) {
        produce_a<kColumns, kByRows>(args.plan, a_map, shared, producer);
      } else if (producer == kConsumers) {
        produce_b(args, shared);
      } else {
        produce_tables(args, shared);
      }
    }
    __syncwarp();
  }
  // Neither block may leave while the other can still signal its barriers.
  ptx::barrier_cluster_arrive(ptx::sem_relaxed);
  ptx::barrier_cluster_wait();
}

}  // namespace hotops::ops::cuda
