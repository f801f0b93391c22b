#pragma once

#include <cstdint>
#include <string_view>

namespace hotops::ops {

enum class Activation : uint8_t { kNone, kSwish, kRelu, kGelu, kGeluTanh };

/// Raises ValueError for a name that the schemas do not list.
Activation parse_activation(std::string_view name);

}  // namespace hotops::ops
