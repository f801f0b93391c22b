#include "ops/scan/cpu/worker.h"

#include <algorithm>

namespace hotops::ops::scan::cpu {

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
    run_tile(line * size, (line + lines) * size,
             {.lines = lines, .rows = problem_.length, .width = problem_.inner}, true);
  }
}

void Worker::scan(const Segment& segment, const std::byte* before, std::byte* total) {
  run_segment(segment, before, total, true);
}

void Worker::reduce(const Segment& segment, std::byte* total) {
  run_segment(segment, nullptr, total, false);
}

// Tiles go across the strip before they go down, which is the order of memory.
void Worker::run_segment(const Segment& segment, const std::byte* before, std::byte* total,
                         bool write) {
  // Several rows at once share each trip to the totals, which may be in the second-level cache.
  constexpr int64_t kMinRows = 4;
  const int64_t tile_width = std::min(segment.width, tile_size(stages_) / kMinRows);
  const int64_t tile_rows = tile_size(stages_) / tile_width;
  for (int64_t row = 0; row < segment.rows; row += tile_rows) {
    for (int64_t column = 0; column < segment.width; column += tile_width) {
      Sweep sweep{.rows = std::min(tile_rows, segment.rows - row),
                  .width = std::min(tile_width, segment.width - column)};
      const int64_t offset = place(column, sweep.width, segment.width) * stages_.value_size;
      if (before != nullptr) sweep.before_segment = before + offset;
      if (row > 0) sweep.before_tile = total + offset;
      sweep.after_tile = total + offset;
      const int64_t row_start = segment.start + row * problem_.inner;
      const int64_t end = column + sweep.width;
      run_tile(row_start + column,
               row_start + (end < segment.width ? end : sweep.rows * problem_.inner), sweep, write);
    }
  }
}

void Worker::run_tile(int64_t start, int64_t next, Sweep sweep, bool write) {
  std::byte* in = in_ + kValuePadding;
  std::byte* out = out_ + kValuePadding;
  sweep.in = in;
  sweep.out = out;

  // The tile is one run of the result if it has whole rows, or else one for each row.
  const int64_t inner = problem_.inner;
  const bool whole_rows = sweep.width == inner;
  const int64_t runs = whole_rows ? 1 : sweep.rows;
  const int64_t count = whole_rows ? sweep.lines * sweep.rows * inner : sweep.width;
  const auto lowest_index = [&](int64_t from) {
    return place(from, (runs - 1) * inner + count, problem_.outer * problem_.length * inner);
  };
  const int64_t first = lowest_index(start);
  const int64_t size = size_of(problem_.result_dtype);
  const int64_t ahead = lowest_index(next);
  sweep.pitch = inner;
  sweep.upcoming[0] = x_.upcoming(ahead);
  sweep.upcoming[1] = mask_.upcoming(ahead);
  if (write) sweep.upcoming[2] = {problem_.result, size, ahead};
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
    stages_.store(out + run * count * stages_.value_size, mask_at(MaskPlace::kAfterScan, index),
                  count, static_cast<std::byte*>(problem_.result) + index * size);
  }
}

}  // namespace hotops::ops::scan::cpu
