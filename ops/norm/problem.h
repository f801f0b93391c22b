// A norm over rows, and its backward pass, as the CPU and CUDA kernels receive them.
#pragma once

#include <cstdint>

#include "ops/common/operand.h"

namespace hotops::ops::norm {

/// All tensors of a call share one dtype: half, bfloat16 or float. No size is zero.
///
/// An input is an Operand whose flat index is the number of a row, and gives where that row starts.
/// The row's `width` elements are contiguous. Results are dense and fresh from the allocator.
struct Norm {
  bool is_centered = true;  ///< A layer norm subtracts the row's mean, and an RMS norm does not.
  int64_t rows = 1;
  int64_t width = 1;
  float eps = 0;
  Operand x;
  const void* weight = nullptr;  ///< Contiguous, or null.
};

/// result = norm(x + residual) * weight + bias. The sum is rounded to the dtype before it is used.
struct Forward : Norm {
  Operand residual;            ///< Its data may be null.
  const void* bias = nullptr;  ///< Contiguous, or null.
  void* result = nullptr;
  void* sum = nullptr;  ///< Null if there is no residual, or the sum is not wanted.
};

/// Here `x` is what was normalized, so the sum if there was one. Its statistics are computed again,
/// which costs no memory traffic, since each row is read anyway.
struct Backward : Norm {
  Operand grad;
  Operand sum_grad;  ///< Added to the gradient of x. Its data may be null.
  /// Each is null if it is not wanted.
  void* x_grad = nullptr;
  void* weight_grad = nullptr;
  void* bias_grad = nullptr;
};

}  // namespace hotops::ops::norm
