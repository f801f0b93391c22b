#include "ops/scan/cpu/worker.h"

#include <algorithm>
#include <cassert>
#include <cstring>

namespace hotops::ops::scan::cpu {
namespace {

Operand initial_or_zeros(const Problem& problem) {
  static constexpr uint64_t kZero = 0;
  if (problem.initial.data != nullptr) return problem.initial;
  return {.data = &kZero, .dtype = problem.result_dtype, .strides = {0}};
}

}  // namespace

Values::Values(int64_t bytes) {
  constexpr size_t kCacheLine = 64;
  size_t space = bytes + 2 * kValuePadding + kCacheLine;
  memory_ = std::make_unique_for_overwrite<std::byte[]>(space);
  void* start = memory_.get();
  data_ = static_cast<std::byte*>(std::align(kCacheLine, 0, start, space)) + kValuePadding;
}

Worker::Worker(const Problem& problem, const Stages& stages)
    : problem_(problem),
      stages_(stages),
      readers_{Reader(problem.operands[0]), Reader(problem.operands[1]),
               Reader(problem.operands[2])},
      initial_(initial_or_zeros(problem)) {
  static_assert(kTileBytes / sizeof(double) == Reader::kCapacity);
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

void Worker::walk(Range range) {
  const int64_t length = problem_.length;
  const int64_t step = std::max<int64_t>(Reader::kCapacity / length, 1);
  double state = 0;
  for (int64_t line = range.begin; line < range.end; line += step) {
    const int64_t lines = std::min(step, range.end - line);
    for (int64_t done = 0; done < length; done += Reader::kCapacity) {
      const int64_t count = std::min(Reader::kCapacity, length - done);
      const int64_t index = line * length + place(done, count, length);
      const Operands operands = read(stages_.lifted | stages_.projected, index, lines * count);
      const void* const initial = stages_.start != nullptr ? initial_.read(line, lines) : nullptr;
      stages_.walk(operands, {lines, count, problem_.reverse, done > 0, initial, &state},
                   results_at(index));
    }
  }
}

void Worker::scan(const Segment& segment, const std::byte* before, std::byte* total) {
  constexpr int64_t kMinStepWidth = 32;  // Narrower rows are not worth a call each.
  if (stages_.step != nullptr && problem_.inner >= kMinStepWidth) return run_rows(segment, total);
  run_segment(segment, before, total, true);
}

void Worker::run_rows(const Segment& segment, std::byte* states) {
  const int64_t elements = problem_.outer * problem_.length * problem_.inner;
  for (int64_t row = 0; row < segment.rows; ++row) {
    const int64_t first = place(segment.start + row * problem_.inner, segment.width, elements);
    for (int64_t done = 0; done < segment.width; done += Reader::kCapacity) {
      const int64_t count = std::min(Reader::kCapacity, segment.width - done);
      const int64_t column = place(done, count, segment.width);
      const int64_t index = first + column;
      std::byte* own = states + done * sizeof(double);
      if (row == 0) stages_.first_states(initial_.read(line_of(index), count), count, own);
      stages_.step(read(stages_.lifted | stages_.projected, index, count),
                   {count, problem_.reverse}, own, results_at(index));
    }
  }
}

Results Worker::results_at(int64_t index) const {
  Results results{};
  for (int k = 0; k < stages_.results; ++k)
    results[k] =
        static_cast<std::byte*>(problem_.results[k]) + index * size_of(problem_.result_dtype);
  return results;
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
  for (int k = 0; k < stages_.operands; ++k) sweep.upcoming[k] = readers_[k].upcoming(ahead);
  for (int k = 0; write && k < stages_.results; ++k)
    sweep.upcoming[stages_.operands + k] = {problem_.results[k], size, ahead};

  if (stages_.start != nullptr && start / inner % problem_.length == 0) {
    const int64_t lines = sweep.lines * sweep.width;
    stages_.start(initial_.read(line_of(first), lines), lines, starts_ + kValuePadding);
    sweep.before_tile = starts_ + kValuePadding;
  }
  for (int64_t run = 0, index = first; run < runs; ++run, index += inner)
    stages_.lift(read(stages_.lifted, index, count), count, in + run * count * stages_.value_size);
  stages_.sweep(sweep);
  if (!write) return;
  for (int64_t run = 0, index = first; run < runs; ++run, index += inner) {
    stages_.project(out + run * count * stages_.value_size, read(stages_.projected, index, count),
                    count, results_at(index));
  }
}

Operands Worker::read(OperandSet which, int64_t index, int64_t count) {
  Operands operands{};
  for (int k = 0; k < kMaxOperands; ++k) {
    if ((which >> k & 1) == 0) continue;
    operands[k] = k == stages_.ahead ? read_ahead(index, count) : readers_[k].read(index, count);
  }
  return operands;
}

// Several whole (length, inner) arrays move at once, and then each gets its last row.
const void* Worker::read_arrays_ahead(int64_t index, int64_t count) {
  const int64_t inner = problem_.inner;
  const int64_t size = size_of(problem_.result_dtype);
  const int64_t row_bytes = inner * size;
  const int64_t arrays = count / (problem_.length * inner);
  std::memcpy(ahead_ + (problem_.reverse ? row_bytes : 0),
              readers_[stages_.ahead].read(problem_.reverse ? index : index + inner, count - inner),
              (count - inner) * size);
  const auto* from = static_cast<const std::byte*>(initial_.read(line_of(index), arrays * inner));
  std::byte* last = ahead_ + place(problem_.length - 1, 1, problem_.length) * row_bytes;
  for (int64_t array = 0; array < arrays; ++array)
    std::memcpy(last + array * problem_.length * row_bytes, from + array * row_bytes, row_bytes);
  return ahead_;
}

// Copies in pieces, each of which is all within the last row of its lines or all outside it.
const void* Worker::read_ahead(int64_t index, int64_t count) {
  const int64_t inner = problem_.inner;
  const int64_t array = problem_.length * inner;
  if (count > array) return read_arrays_ahead(index, count);
  const int64_t boundary = problem_.reverse ? inner : array - inner;
  const int64_t size = size_of(problem_.result_dtype);
  assert(size == size_of(problem_.operands[stages_.ahead].dtype));
  for (int64_t done = 0, piece = 0; done < count; done += piece) {
    const int64_t at = index + done;
    const bool below = at % array < boundary;
    piece = std::min(count - done, (below ? boundary : array) - at % array);
    const void* source =
        below == problem_.reverse
            ? initial_.read(line_of(at), piece)
            : readers_[stages_.ahead].read(problem_.reverse ? at - inner : at + inner, piece);
    if (piece == count) return source;
    std::memcpy(ahead_ + done * size, source, piece * size);
  }
  return ahead_;
}

}  // namespace hotops::ops::scan::cpu
