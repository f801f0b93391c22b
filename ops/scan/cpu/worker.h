// One thread's part of a scan.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "ops/common/cpu/reader.h"
#include "ops/common/cpu/threads.h"
#include "ops/scan/cpu/stages.h"
#include "ops/scan/problem.h"

namespace hotops::ops::scan::cpu {

/// An uninitialized array of values, with the padding that stages need.
class Values {
 public:
  explicit Values(int64_t bytes);
  std::byte* data() const { return data_; }

 private:
  std::unique_ptr<std::byte[]> memory_;
  std::byte* data_ = nullptr;
};

/// Up to `kSegmentRows` rows of a strip of columns. All positions count in the direction of the
/// scan: a reverse scan is a forward scan of the whole result read backwards.
struct Segment {
  int64_t start = 0;
  int64_t rows = 0;
  int64_t width = 0;
};

class Worker {
 public:
  Worker(const ScanProblem& problem, const ScanStages& stages);

  /// How many values a tile holds.
  static int64_t tile_size(const ScanStages& stages) { return kTileBytes / stages.value_size; }

  /// Scans a range of `outer`, where each (length, inner) array fits in a tile.
  void scan_small(Range range);

  /// Scans a segment that follows `before`, or nothing if that is null. Leaves the segment's own
  /// total in `total`.
  void scan(const Segment& segment, const std::byte* before, std::byte* total);

  /// Computes that total alone, with the same bits.
  void reduce(const Segment& segment, std::byte* total);

 private:
  static constexpr int64_t kTileBytes = 8192;

  void run_segment(const Segment& segment, const std::byte* before, std::byte* total, bool write);
  void run_tile(int64_t start, int64_t next, Sweep sweep, bool write);

  /// Where `count` values from `index` on start, in an array of `size`.
  int64_t place(int64_t index, int64_t count, int64_t size) const {
    return problem_.reverse ? size - index - count : index;
  }

  const ScanProblem& problem_;
  const ScanStages& stages_;
  Reader x_;
  Reader mask_;
  alignas(64) std::byte in_[kTileBytes + 2 * kValuePadding];
  alignas(64) std::byte out_[kTileBytes + 2 * kValuePadding];
};

}  // namespace hotops::ops::scan::cpu
