// Where a tile lies in the result and in shared memory.
//
// A tile is one contiguous segment of the result if it is as wide as the result, and otherwise one
// segment per row. An element sits in shared memory at the same offset from a 16-byte boundary as
// in the result, so segments move in whole aligned packs however odd the shape.
#pragma once

#include <cstdint>

#include "ops/scan/cuda/arguments.cuh"

namespace hotops::ops::scan::cuda {

struct Tile {
  /// Tiles of a span are numbered in the order of the scan. Past its end they have no rows.
  __device__ Tile(const ScanArguments& args, uint32_t span, uint32_t strip, uint32_t number)
      : args(args) {
    const ScanPlan& plan = args.plan;
    const int64_t span_begin = span * plan.span_rows;
    const int64_t done = int64_t{number} * plan.tile_rows;
    const int64_t left = min(plan.span_rows, args.rows - span_begin) - done;
    const int64_t first_column = int64_t{strip} * plan.width;
    rows = static_cast<int>(max(min(left, int64_t{plan.tile_rows}), int64_t{0}));
    columns = static_cast<int>(min(args.inner - first_column, int64_t{plan.width}));
    base = (span_begin + (args.reverse ? left - rows : done)) * args.inner + first_column;
    // Unused rows come last in the order of the scan, so that threads need not stop short of them.
    const int lead = args.reverse ? (plan.tile_rows - rows) * plan.pitch : 0;
    origin = lead + static_cast<int>((base - lead) & (kTileAlignment - 1));
  }

  __device__ bool contiguous() const { return args.plan.strips == 1; }
  __device__ int segments() const { return contiguous() ? 1 : rows; }
  __device__ int segment_length() const { return contiguous() ? rows * columns : columns; }

  /// Whether `reader` holds the tile, and the packs that its ends cut, just as the result does.
  __device__ bool lies_densely_in(const Reader& reader) const {
    return reader.dense_until((base + (rows - 1) * args.inner + columns + kTileAlignment - 1) &
                              -kTileAlignment);
  }

  /// The place in shared memory of `row`, counted in the order of the scan, and the step to the
  /// next.
  __device__ int at(int row) const {
    return origin + (args.reverse ? rows - 1 - row : row) * args.plan.pitch;
  }
  __device__ int step() const { return args.reverse ? -args.plan.pitch : args.plan.pitch; }

  /// Deals out to the threads the aligned packs that hold elements of the tile: all of them, or
  /// with kWhole only those that hold nothing else. Calls function(index in the result, place).
  template <int kSize, bool kWhole, class Function>
  __device__ void for_each_pack(const Function& function) const {
    const int end = segment_length() - (kWhole ? kSize - 1 : 0);
    const auto first_offset = [](int start) {
      return kWhole ? -start & (kSize - 1) : -(start & (kSize - 1));
    };
    if (contiguous()) {
#pragma unroll 1
      for (int offset = first_offset(origin) + threadIdx.x * kSize; offset < end;
           offset += kScanThreads * kSize) {
        function(base + offset, origin + offset);
      }
      return;
    }
    const Divisor<uint32_t>& packs = args.packs_per_row(kSize);
#pragma unroll 1
    for (uint32_t number = threadIdx.x; number < rows * packs.value; number += kScanThreads) {
      const auto [row, pack] = packs.divide(number);
      const int start = origin + static_cast<int>(row) * args.plan.pitch;
      const int offset = first_offset(start) + static_cast<int>(pack) * kSize;
      if (offset < end) function(base + row * args.inner + offset, start + offset);
    }
  }

  /// The packs of `for_each_pack<kSize, false>`, with neighbouring threads on neighbouring rows.
  template <int kSize, class Function>
  __device__ void for_each_pack_down_rows(const Function& function) const {
    const int count = rows * ((columns + 2 * kSize - 2) / kSize);
#pragma unroll 1
    for (int number = threadIdx.x; number < count; number += kScanThreads) {
      const int row = number % rows;
      const int start = origin + row * args.plan.pitch;
      const int offset = number / rows * kSize - (start & (kSize - 1));
      const bool belongs_above = contiguous() && offset < 0 && row > 0;
      if (offset < columns && !belongs_above)
        function(base + row * args.inner + offset, start + offset);
    }
  }

  /// Deals out every element, with its index in a result whose last two dims have changed places.
  /// Each kRun threads take neighbouring rows, which are neighbours there.
  template <int kRun, class Function>
  __device__ void for_each_turned_element(const Function& function) const {
    const int64_t first_row = base / args.inner;
    const int64_t first_column = base - first_row * args.inner;
    const int count = (rows + kRun - 1) / kRun * args.plan.width;
#pragma unroll 1
    for (int number = threadIdx.x / kRun; number < count; number += kScanThreads / kRun) {
      const auto [run, column] = args.width.divide(number);
      const int row = static_cast<int>(run * kRun + threadIdx.x % kRun);
      if (row >= rows || column >= columns) continue;
      const auto [line, step] = args.turned_length.divide(first_row + row);
      const int64_t turned_line = line * args.inner + first_column + column;
      function(turned_line * args.turned_length.value + step,
               origin + row * args.plan.pitch + column);
    }
  }

  /// Deals out the elements at the segments' ends that no whole pack holds.
  template <int kSize, class Function>
  __device__ void for_each_loose_element(const Function& function) const {
    const int length = segment_length();
    if (((origin | length) & (kSize - 1)) == 0 && (contiguous() || args.plan.pitch % kSize == 0))
      return;
#pragma unroll 1
    for (int segment = threadIdx.x / kSize; segment < segments(); segment += kScanThreads / kSize) {
      const int start = origin + segment * args.plan.pitch;
      const int head = min(-start & (kSize - 1), length);
      const int tail = head + ((length - head) & -kSize);
      const int64_t first = base + segment * args.inner;
      const int lane = threadIdx.x % kSize;
      if (lane < head) function(first + lane, start + lane);
      if (tail + lane < length) function(first + tail + lane, start + tail + lane);
    }
  }

  const ScanArguments& args;
  int64_t base;  ///< The result's index of the first element.
  int origin;    ///< That element's place in shared memory.
  int rows;
  int columns;
};

}  // namespace hotops::ops::scan::cuda
