// Strided memory as an operand's source.
#pragma once

#include <array>
#include <cstdint>

#include "ops/split/seams.h"
#include "ops/split/source.cuh"
#include "ops/split/strided.h"

namespace hotops::ops::split {

class StridedSource {
 public:
  using Cursor = const float*;

  /// The lines are the rows of `lines`, and are `k` long.
  StridedSource(const Matrices& lines, int64_t k)
      : lines_(lines), reads_four_(lines.has_aligned_rows() && k % 4 == 0) {}

  __device__ Cursor at(BatchIndex batch, int64_t line, int64_t step) const {
    return &lines_.first(line, step) + batch.outer * lines_.outer_stride +
           batch.inner * lines_.inner_stride;
  }
  __device__ Cursor moved(Cursor cursor, int64_t lines, int64_t steps) const {
    return cursor + lines * lines_.first.row_stride + steps * lines_.first.column_stride;
  }
  __device__ static float read(Cursor cursor) { return __ldg(cursor); }
  __device__ static float4 read_four(Cursor cursor) {
    return __ldg(reinterpret_cast<const float4*>(cursor));
  }
  __device__ bool dense_along_k() const {
    return lines_.first.column_stride < lines_.first.row_stride;
  }
  __device__ bool reads_four() const { return reads_four_; }

 protected:
  Matrices lines_;
  bool reads_four_;
};

/// The columns of b, from up to three matrices that have the strides of the first.
class JoinedSource : public StridedSource {
 public:
  JoinedSource(const Matrices& lines, int64_t k, const Seams& seams,
               const std::array<const float*, kMaxParts>& parts)
      : StridedSource(lines, k), seams_(seams), parts_(parts) {
    for (const float* part : parts) reads_four_ &= is_aligned(part, 16);
  }

  __device__ Cursor at(BatchIndex batch, int64_t line, int64_t step) const {
    const auto column = static_cast<int>(line);
    const Cursor in_first = StridedSource::at(batch, seams_.index_of(column), step);
    return parts_[seams_.part_of(column)] + (in_first - lines_.first.data);
  }
  __device__ Cursor moved(Cursor cursor, int64_t lines, int64_t steps) const {
    return StridedSource::moved(cursor, seams_.is_gated ? lines / 2 : lines, steps);
  }

 private:
  Seams seams_;
  std::array<const float*, kMaxParts> parts_;
};

}  // namespace hotops::ops::split
