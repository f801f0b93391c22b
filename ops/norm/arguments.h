// What the parts of the norms hand one another.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <limits>
#include <optional>
#include <tuple>

#include "ops/common/tensors.h"

namespace hotops::ops::norm {

/// The last dims of an input, which make up one row. Each row is normalized by itself.
using Shape = c10::SymIntArrayRef;
using OptionalTensor = std::optional<at::Tensor>;

/// The norm of a sum, and that sum.
using NormAndSum = std::tuple<at::Tensor, at::Tensor>;

/// Those of x, the weight and the bias. One that is not wanted has no elements.
using Gradients = std::tuple<at::Tensor, at::Tensor, at::Tensor>;
using Wanted = std::array<bool, 3>;

/// What an RMS norm takes if it is given none. 16-bit inputs are computed in float.
inline double default_eps(at::ScalarType dtype) {
  return dtype == at::kDouble ? std::numeric_limits<double>::epsilon()
                              : std::numeric_limits<float>::epsilon();
}

}  // namespace hotops::ops::norm
