// An FP32 matrix product as the planner and the kernels receive it.
#pragma once

#include <cstdint>

#include "ops/common/activation.h"

namespace hotops::ops::matmul {

template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  constexpr T& operator()(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  constexpr Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// c = activation(a @ b + bias), for a of m x k and b of k x n, with no size zero. c is dense, by
/// rows or by columns. The bias may be null, and otherwise at least one of its strides is 0.
struct MatmulProblem {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  Matrix<const float> a{};
  Matrix<const float> b{};
  Matrix<const float> bias{};
  Matrix<float> c{};
  Activation activation = Activation::kNone;

  constexpr bool c_by_rows() const { return c.row_stride >= c.column_stride; }

  /// The same product, with the operands in each other's roles.
  constexpr MatmulProblem transposed() const {
    return {n, m, k, b.transposed(), a.transposed(), bias.transposed(), c.transposed(), activation};
  }
};

}  // namespace hotops::ops::matmul
