// Our linear, as the passes that fuse it with more find it.
#pragma once

#include <string_view>

#include "graphs/passes/engine/pattern.h"

namespace hotops::graphs::passes::linear {

/// A linear with no activation, whose operands get these names.
Pattern layer(std::string_view x, std::string_view weight, std::string_view bias);

/// The `layer` of "x", "linear_weight" and "linear_bias", perhaps reshaped to "product_shape", as
/// GPT-2's are.
Pattern reshaped_layer();

}  // namespace hotops::graphs::passes::linear
