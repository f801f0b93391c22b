// A batch of FP32 matrices in memory, in any layout.
#pragma once

#include <cstdint>

#include "ops/common/integers.h"
#include "ops/split/shape.h"

namespace hotops::ops::split {

struct Matrices {
  Matrix<const float> first{};
  int64_t outer_stride = 0;  ///< 0 along a batch dim that is broadcast.
  int64_t inner_stride = 0;

  constexpr Matrices transposed() const { return {first.transposed(), outer_stride, inner_stride}; }

  /// How many matrices there really are along each dim of `batch`.
  constexpr BatchSizes distinct(BatchSizes batch) const {
    return {outer_stride == 0 ? 1 : batch.outer, inner_stride == 0 ? 1 : batch.inner};
  }

  /// Whether every row is contiguous, and starts at a multiple of 16 bytes.
  bool has_aligned_rows() const {
    return is_aligned(first.data, 16) && first.column_stride == 1 &&
           (first.row_stride | outer_stride | inner_stride) % 4 == 0;
  }

  /// TMA also needs rows that do not overlap.
  bool tma_reads_by_rows(int64_t columns) const {
    return has_aligned_rows() && first.row_stride >= columns;
  }
};

}  // namespace hotops::ops::split
