// One thread's part of a scan.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "ops/common/cpu/reader.h"
#include "ops/common/cpu/threads.h"
#include "ops/scan/cpu/stages.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu {

using ops::cpu::Range;
using ops::cpu::Reader;

/// An uninitialized array of values, with the padding that stages need.
class Values {
 public:
  explicit Values(int64_t bytes);
  std::byte* data() const { return data_; }

 private:
  std::unique_ptr<std::byte[]> memory_;
  std::byte* data_ = nullptr;
};

/// Some consecutive rows of a strip of columns. All positions count in the direction of the
/// scan: a reverse scan is a forward scan of the whole result read backwards.
struct Segment {
  int64_t start = 0;
  int64_t rows = 0;
  int64_t width = 0;
};

class Worker {
 public:
  Worker(const Problem& problem, const Stages& stages);

  /// How many values a tile holds.
  static int64_t tile_size(const Stages& stages) { return kTileBytes / stages.value_size; }

  /// Scans a range of `outer`, where each (length, inner) array fits in a tile.
  void scan_small(Range range);

  /// Scans a range of `outer` with the stages' `walk`.
  void walk(Range range);

  /// Scans a segment that follows `before`, or nothing if that is null. Leaves the segment's own
  /// total in `total`.
  void scan(const Segment& segment, const std::byte* before, std::byte* total);

  /// Computes that total alone, with the same bits.
  void reduce(const Segment& segment, std::byte* total);

 private:
  static constexpr int64_t kTileBytes = 8192;

  void run_segment(const Segment& segment, const std::byte* before, std::byte* total, bool write);
  void run_rows(const Segment& segment, std::byte* states);
  Results results_at(int64_t index) const;
  void run_tile(int64_t start, int64_t next, Sweep sweep, bool write);
  Operands read(OperandSet which, int64_t index, int64_t count);
  const void* read_ahead(int64_t index, int64_t count);
  const void* read_arrays_ahead(int64_t index, int64_t count);

  /// The index in an (outer, inner) array of the line through an element.
  int64_t line_of(int64_t index) const {
    return index / (problem_.length * problem_.inner) * problem_.inner + index % problem_.inner;
  }

  /// Where `count` values from `index` on start, in an array of `size`.
  int64_t place(int64_t index, int64_t count, int64_t size) const {
    return problem_.reverse ? size - index - count : index;
  }

  const Problem& problem_;
  const Stages& stages_;
  std::array<Reader, kMaxOperands> readers_;
  Reader initial_;
  alignas(64) std::byte in_[kTileBytes + 2 * kValuePadding];
  alignas(64) std::byte out_[kTileBytes + 2 * kValuePadding];
  alignas(64) std::byte starts_[kTileBytes + 2 * kValuePadding];
  alignas(64) std::byte ahead_[kTileBytes];
};

}  // namespace hotops::ops::scan::cpu
