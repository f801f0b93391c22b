// What the parts of attention hand one another.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>
#include <tuple>

namespace hotops::ops::attention {

/// The arguments of one call, but for dropout. It borrows the tensors.
struct Arguments {
  const at::Tensor& query;
  const at::Tensor& key;
  const at::Tensor& value;
  const at::Tensor& mask;  ///< May be undefined.
  bool is_causal = false;
  std::optional<double> scale = std::nullopt;
  bool enable_gqa = false;
};

/// The result, and the statistics from which a backward pass gets the softmax back. Their shape is
/// the result's with a last dim of 2, and they are float32, or float64 for a float64 result. Each
/// row has a shift and a factor, and its weights are exp(score - shift) * factor:
///
///                  shift                  factor
///   our kernels    a score near the top   1 / the sum, or 0 for a row that is masked whole
///   stock's        the row's logsumexp    1
using Forward = std::tuple<at::Tensor, at::Tensor>;

/// Those of query, key and value.
using Gradients = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
using Wanted = std::array<bool, 3>;

inline const at::Tensor& or_undefined(const std::optional<at::Tensor>& mask) {
  static const at::Tensor undefined;
  return mask ? *mask : undefined;
}

inline std::optional<at::Tensor> or_absent(const at::Tensor& mask) {
  return mask.defined() ? std::optional(mask) : std::nullopt;
}

}  // namespace hotops::ops::attention
