#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ops/common/cpu/upcoming.h"
#include "ops/common/operand.h"

namespace hotops::ops::cpu {

/// Shows any operand to the inner loops as short dense arrays: its own memory where the elements
/// are neighbours there, or else a copy that stays in the first-level cache. Positions are flat
/// indices of the result. A pointer is good until the next read.
class Reader {
 public:
  /// The most elements in one read.
  static constexpr int64_t kCapacity = 1024;

  explicit Reader(const Operand& operand);

  const void* read(int64_t start, int64_t count) {
    return operand_.dense() ? address(start) : read_strided(start, count);
  }

  /// Reads `rows` runs of `width` elements, which start `pitch` apart. For a transposed operand,
  /// this uses each cache line that it fetches in full.
  const void* read_block(int64_t start, int64_t rows, int64_t pitch, int64_t width);

  /// Shortens a read where that lets a long run be read in place.
  int64_t best_count(int64_t start, int64_t count) const;

  /// Where a read from `start` will find its elements, if they lie in long runs.
  Upcoming upcoming(int64_t start) const;

 private:
  struct Position {
    std::array<int64_t, Operand::kMaxDims> digits{};
    int64_t offset = 0;
  };

  const std::byte* address(int64_t offset) const {
    return static_cast<const std::byte*>(operand_.data) + offset * size_;
  }
  bool has_long_runs() const {
    return operand_.strides[0] == 1 && operand_.sizes[0] >= kCapacity / 4;
  }
  Position locate(int64_t index) const;
  const void* read_strided(int64_t start, int64_t count);
  void gather(Position from, int64_t count, std::byte* out) const;
  void copy(int64_t offset, int64_t rows, int64_t row_stride, int64_t width, std::byte* out) const;

  Operand operand_;
  int64_t size_;
  alignas(64) std::array<std::byte, kCapacity * sizeof(double)> buffer_;
};

}  // namespace hotops::ops::cpu
