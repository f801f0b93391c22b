#include "ops/scan/cpu/worker.h"

#include <algorithm>

namespace hotops::ops::cpu {

Values::Values(int64_t bytes) {
  constexpr size_t kCacheLine = 64;
  size_t space = bytes + 2 * kValuePadding + kCacheLine;
  memory_ = std::make_unique_for_overwrite<std::byte[]>(space);
  void* start = memory_.get();
  data_ = static_cast<std::byte*>(std::align(kCacheLine, 0, start, space)) + kValuePadding;
}

Worker::Worker(const ScanProblem& problem, const ScanStages& stages)
    : problem_(problem), stages_(stages), x_(problem.x), mask_(problem.mask) {
  static_assert(kTileBytes / sizeof(double) <= Reader::kCapacity);
}

void Worker::scan_small(Range range) {
  const int64_t size = problem_.length * problem_.inner;
  const int64_t step = tile_size(stages_) / size;
  for (int64_t line = range.begin; line < range.end; line += step) {
    const int64_t lines = std::min(step, range.end - line);
    run_tile(line * size, {.lines = lines, .rows = problem_.length, .width = problem_.inner}, true);
  }
}

void Worker::scan(const Segment& segment, const std::byte* before, std::byte* total) {
  run_segment(segment, before, total, true);
}

void Worker::reduce(const Segment& segment, std::byte* total) {
  run_segment(segment, nullptr, total, false);
}

// Tiles follow the order of memory, row by row, however wide the strip is.
void Worker::run_segment(const Segment& segment, const std::byte* before, std::byte* total,
                         bool write) {
  const int64_t tile_width = std::min(segment.width, tile_size(stages_));
  const int64_t tile_rows = tile_size(stages_) / tile_width;
  for (int64_t row = 0; row < segment.rows; row += tile_rows) {
    for (int64_t column = 0; column < segment.width; column += tile_width) {
      Sweep sweep{.rows = std::min(tile_rows, segment.rows - row),
                  .width = std::min(tile_width, segment.width - column)};
      const int64_t offset = place(column, sweep.width, segment.width) * stages_.value_size;
      if (before != nullptr) sweep.before_segment = before + offset;
      if (row > 0) sweep.before_tile = total + offset;
      sweep.after_tile = total + offset;
      run_tile(segment.start + row * problem_.inner + column, sweep, write);
    }
  }
}

void Worker::run_tile(int64_t start, Sweep sweep, bool write) {
  std::byte* in = in_ + kValuePadding;
  std::byte* out = out_ + kValuePadding;
  sweep.in = in;
  sweep.out = out;

  // The tile is one run of the result if it has whole rows, or else one for each row.
  const int64_t inner = problem_.inner;
  const bool whole_rows = sweep.width == inner;
  const int64_t runs = whole_rows ? 1 : sweep.rows;
  const int64_t count = whole_rows ? sweep.lines * sweep.rows * inner : sweep.width;
  const int64_t first =
      place(start, (runs - 1) * inner + count, problem_.outer * problem_.length * inner);
  const auto mask_at = [&](MaskPlace place, int64_t index) {
    return problem_.mask_place == place ? mask_.read(index, count) : nullptr;
  };

  for (int64_t run = 0, index = first; run < runs; ++run, index += inner) {
    stages_.load(x_.read(index, count), mask_at(MaskPlace::kBeforeScan, index), count,
                 in + run * count * stages_.value_size);
  }
  stages_.sweep(sweep);
  if (!write) return;
  for (int64_t run = 0, index = first; run < runs; ++run, index += inner) {
    stages_.store(
        out + run * count * stages_.value_size, mask_at(MaskPlace::kAfterScan, index), count,
        static_cast<std::byte*>(problem_.result) + index * size_of(problem_.result_dtype));
  }
}

}  // namespace hotops::ops::cpu
