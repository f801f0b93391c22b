// From two tensors with any batch dims to a Problem, which has at most two.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/DimVector.h>

#include <optional>

#include "ops/matmul/problem.h"

namespace hotops::ops::matmul {

/// A tensor of at least two dims.
struct Layout {
  const float* data = nullptr;
  c10::DimVector sizes;
  c10::DimVector strides;

  /// Of a new tensor. Its address is not known yet, but will be aligned.
  static Layout contiguous(c10::IntArrayRef sizes);

  int64_t rows() const { return sizes[sizes.size() - 2]; }
  int64_t columns() const { return sizes.back(); }
};

/// The sizes of a @ b. Empty if the operands do not fit together.
std::optional<c10::DimVector> product_sizes(c10::IntArrayRef a, c10::IntArrayRef b);

/// The operands of a @ b, read where they lie. Batch dims are merged wherever the strides allow,
/// into each other, and into the rows of `a` where they share their b. Empty if over two are left.
std::optional<Problem> in_place(const Layout& a, const Layout& b);

}  // namespace hotops::ops::matmul
