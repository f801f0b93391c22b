// Chooses between our kernels and stock, from a plain description of the call.
#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/DimVector.h>

#include <cstdint>
#include <optional>

#include "ops/rotary/problem.h"

namespace hotops::ops::rotary {

namespace routes {
inline constexpr char kCpu[] = "hotops::rotary/cpu";
inline constexpr char kCuda[] = "hotops::rotary/cuda";
inline constexpr char kStock[] = "hotops::rotary/stock";
}  // namespace routes

struct Input {
  /// Empty where the kernels have no name for it or cannot read the tensor.
  std::optional<Dtype> dtype = std::nullopt;
  c10::IntArrayRef sizes = {};
  c10::IntArrayRef strides = {};
};

struct Call {
  /// The most rows, and the widest, that the device's kernel takes: 0 if it has none.
  int64_t max_size = 0;
  Input x;
  Input cos;
  Input sin;
};

struct Plan {
  c10::DimVector strides;  ///< The result's, which has the sizes of x.
  Problem problem;         ///< Without its pointers.
};

/// How our kernel serves the call, or nothing if it goes to stock.
std::optional<Plan> choose_route(const Call& call);

}  // namespace hotops::ops::rotary
