// A batch of FP32 matrix products as the planner and the kernels receive it.
#pragma once

#include <cstdint>

#include "ops/common/activation.h"
#include "ops/split/strided.h"

namespace hotops::ops::matmul {

using split::Matrices;
using split::Matrix;

/// c = activation(a @ b + bias) for each product of a batch, with a of m x k, b of k x n, and no
/// size zero. Each c is dense, by rows or by columns, and follows the one before. The bias may be
/// null, and otherwise at least one of its strides is 0.
struct Problem {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  split::BatchSizes batch{};
  Matrices a{};
  Matrices b{};
  Matrix<const float> bias{};
  Matrix<float> c{};
  Activation activation = Activation::kNone;

  constexpr split::Shape shape() const { return {m, n, k, batch, b.distinct(batch)}; }

  /// The bytes that the operands really hold.
  constexpr double a_bytes() const { return bytes(a, m); }
  constexpr double b_bytes() const { return bytes(b, n); }

  /// The same products, with the operands in each other's roles.
  constexpr Problem transposed() const {
    return {
        n,         m, k, batch, b.transposed(), a.transposed(), bias.transposed(), c.transposed(),
        activation};
  }

 private:
  constexpr double bytes(const Matrices& operand, int64_t lines) const {
    return 4.0 * operand.distinct(batch).count() * static_cast<double>(lines) *
           static_cast<double>(k);
  }
};

}  // namespace hotops::ops::matmul
