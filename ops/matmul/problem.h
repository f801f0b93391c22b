// A batch of FP32 matrix products as the planner and the kernels receive it.
#pragma once

#include <array>
#include <cstdint>

#include "ops/common/activation.h"
#include "ops/split/seams.h"
#include "ops/split/strided.h"

namespace hotops::ops::matmul {

using split::Matrices;
using split::Matrix;

/// What is particular to some of b's columns, or in a plain product to all.
struct Part {
  const float* b = nullptr;    ///< With the strides of the whole, whose address the first part has.
  Matrix<const float> bias{};  ///< May be null, and otherwise at least one of its strides is 0.
  Matrix<float> c{};
};

/// c = activation(a @ b + bias + residual) for each product of a batch, with a of m x k, b of k x
/// n, and no size zero. Each c is dense, by rows or by columns, and follows the one before.
struct Problem {
  int64_t m = 1;
  int64_t n = 1;
  int64_t k = 1;
  split::BatchSizes batch{};
  Matrices a{};
  Matrices b{};
  std::array<Part, split::kMaxParts> parts{};
  Activation activation = Activation::kNone;
  /// These two need a single product with `a` and c by rows, n a multiple of 4, contiguous biases
  /// and no activation. The residual may be null, and is otherwise laid out and aligned as c is.
  split::Seams seams{};
  const float* residual = nullptr;

  constexpr bool is_fused() const { return seams.parts() > 1 || residual != nullptr; }
  constexpr split::Shape shape() const { return {m, n, k, batch, b.distinct(batch)}; }

  /// The bytes that the operands really hold.
  constexpr double a_bytes() const { return bytes(a, m); }
  constexpr double b_bytes() const { return bytes(b, n); }

  /// The same plain products, with the operands in each other's roles.
  constexpr Problem transposed() const {
    const Part part{.bias = parts[0].bias.transposed(), .c = parts[0].c.transposed()};
    return {n, m, k, batch, b.transposed(), a.transposed(), {part}, activation};
  }

 private:
  constexpr double bytes(const Matrices& operand, int64_t lines) const {
    return 4.0 * operand.distinct(batch).count() * static_cast<double>(lines) *
           static_cast<double>(k);
  }
};

}  // namespace hotops::ops::matmul
