#pragma once

#include <cstdint>
#include <string_view>

namespace hotops::ops {

/// kGeluErf is GELU written out with `erf`. It differs from kGelu only at +infinity, for which
/// stock's `gelu` gives NaN on some CPUs.
enum class Activation : uint8_t { kNone, kSwish, kRelu, kGelu, kGeluTanh, kGeluErf };

/// Raises ValueError for a name that the schemas do not list. Its message starts the list with
/// `others`, the names that the caller knows besides.
Activation parse_activation(std::string_view name, std::string_view others = "");

}  // namespace hotops::ops
