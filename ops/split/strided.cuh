// Strided memory as an operand's source.
#pragma once

#include <cstdint>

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

 private:
  Matrices lines_;
  bool reads_four_;
};

}  // namespace hotops::ops::split
