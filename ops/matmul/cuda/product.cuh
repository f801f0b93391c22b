// The tensor-core kernel: persistent, warp-specialised, in clusters of two blocks.
//
// A block computes one Tile at a time. Its producer warps keep three rings full by TMA: raw FP32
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

namespace hotops::ops::matmul::cuda {

inline constexpr int kConsumers = kBlockRows / kWarpgroupRows;
inline constexpr int kConsumerThreads = kConsumers * kWarpgroupSize;
inline constexpr int kProductThreads = kConsumerThreads + kWarpgroupSize;
inline constexpr int kConsumerRegisters = 240;
inline constexpr int kProducerRegisters = 24;

template <class Function>
__device__ void for_each_tile(const MatmulPlan& plan, const Function& function) {
  for (uint32_t number = blockIdx.x; number < Tile::count(plan); number += gridDim.x)
    function(number);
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
  Tile tile;  ///< Comes with the table, which spares the consumers its divisions.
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
__device__ void produce_a(const MatmulArguments& args, const CUtensorMap& map,
                          ProductShared<kColumns>& shared, int consumer) {
  auto& ring = shared.a_rings[consumer];
  uint32_t turn = 0;
  for_each_tile(args.plan, [&](uint32_t number) {
    const Tile tile(args.plan, number);
    const int row = tile.first_row + consumer * kWarpgroupRows;
#pragma unroll 1
    for (int chunk = args.first_chunk(tile.slice); chunk < args.end_chunk(tile.slice);
         ++chunk, turn = ring.next(turn)) {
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
  for_each_tile(args.plan, [&](uint32_t number) {
    const Tile tile(args.plan, number);
#pragma unroll 1
    for (int chunk = args.first_chunk(tile.slice); chunk < args.end_chunk(tile.slice);
         ++chunk, turn = ring.next(turn)) {
      uint64_t* const full = ring.claim(turn, 2 * kPlaneBytes);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, shared.b[ring.stage(turn)] + plane,
                         args.packed(tile.column_tile, chunk) + plane, uint32_t{kPlaneBytes}, full,
                         uint16_t{kBothBlocks});
    }
  });
}

template <int kColumns>
__device__ void produce_tables(const MatmulArguments& args, ProductShared<kColumns>& shared) {
  uint32_t turn = 0;
  cudaGridDependencySynchronize();
  for_each_tile(args.plan, [&](uint32_t number) {
    const uint32_t bytes = sizeof(shared.table);
    const Tile tile(args.plan, number);
    shared.table_ring.await_free(turn);
    shared.tile = tile;
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, shared.table,
                       args.table(tile.slice, tile.column_tile), bytes,
                       shared.table_ring.expect(turn, bytes));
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

  for_each_tile(args.plan, [&](uint32_t number) {
    const MatmulPlan& plan = args.plan;
    const int last_slice = plan.slices - 1;
    const bool in_last = number >= last_slice * plan.row_tiles * plan.column_tiles * kClusterBlocks;
    int chunks = in_last ? plan.chunks - args.first_chunk(last_slice) : plan.slice_chunks;
    Accumulator<kColumns> accumulator;
    a_ring.await(a_turn);
#pragma unroll 1
    do {
      // Adding the chunk before fills the waits of this one's loads and shuffles.
      const RawChunk<kByRows> raw(a_first + a_ring.stage(a_turn) * 2 * kBoxBytes);
      accumulator.add_chunk();
      const Fragments fragments = accumulator.split_chunk(raw);
      shared.b_ring.await(b_turn);
      await_turn();
      const uint32_t b = shared_address(shared.b[shared.b_ring.stage(b_turn)]);
      start_products(accumulator.chunk_sums, fragments, b, b + shared.kPlaneBytes);
      pass_turn();
      a_ring.release_after_loads(a_turn);
      a_turn = a_ring.next(a_turn);
      if (--chunks > 0) a_ring.await(a_turn);
      await_products(accumulator.chunk_sums);
      shared.b_ring.template release<kClusterBlocks>(b_turn);
      b_turn = shared.b_ring.next(b_turn);
    } while (chunks > 0);
    accumulator.add_chunk();

    shared.table_ring.await(table_turn);
    const Epilogue<kColumns> epilogue(args, accumulator, shared.tile, consumer * kWarpgroupRows);
    epilogue.guard(shared.table, args.flags(number));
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

  const int warp = uniform(threadIdx.x / kWarpSize);
  const int producer = warp - kConsumerThreads / kWarpSize;
  if (producer < 0) {
    take_registers<kConsumerRegisters>();
    consume<kColumns, kByRows>(args, shared, warp / 4);
  } else {
    give_up_registers<kProducerRegisters>();
    if (threadIdx.x % kWarpSize == 0) {
      if (producer < kConsumers) {
        produce_a<kColumns, kByRows>(args, a_map, shared, producer);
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

}  // namespace hotops::ops::matmul::cuda
