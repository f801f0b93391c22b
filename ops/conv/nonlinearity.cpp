#include "ops/conv/nonlinearity.h"

#include <c10/util/Exception.h>

namespace hotops::ops::conv {

Nonlinearity parse_nonlinearity(std::string_view name, double negative_slope) {
  if (name == "relu6") return {.piecewise = Piecewise::kRelu6};
  if (name == "hardswish") return {.piecewise = Piecewise::kHardswish};
  if (name == "leaky_relu")
    return {.piecewise = Piecewise::kLeakyRelu, .negative_slope = negative_slope};
  return {.common = parse_activation(name, "relu6, hardswish, leaky_relu, ")};
}

}  // namespace hotops::ops::conv
