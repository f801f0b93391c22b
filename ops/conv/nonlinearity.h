#pragma once

#include <cstdint>
#include <string_view>

#include "ops/common/activation.h"

namespace hotops::ops::conv {

/// The activations that only convolutions have.
enum class Piecewise : uint8_t { kNone, kRelu6, kHardswish, kLeakyRelu };

/// At most one of `common` and `piecewise` is not kNone.
struct Nonlinearity {
  Activation common = Activation::kNone;
  Piecewise piecewise = Piecewise::kNone;
  double negative_slope = 0;

  bool is_none() const { return common == Activation::kNone && piecewise == Piecewise::kNone; }
};

/// Raises ValueError for a name that the schemas do not list.
Nonlinearity parse_nonlinearity(std::string_view name, double negative_slope);

}  // namespace hotops::ops::conv
