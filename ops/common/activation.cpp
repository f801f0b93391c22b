#include "ops/common/activation.h"

#include <c10/util/Exception.h>

namespace hotops::ops {

Activation parse_activation(std::string_view name, std::string_view others) {
  if (name == "none") return Activation::kNone;
  if (name == "swish") return Activation::kSwish;
  if (name == "relu") return Activation::kRelu;
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_erf") return Activation::kGeluErf;
  TORCH_CHECK_VALUE(name == "gelu_tanh", "hotops: unknown activation '", name, "'; expected ",
                    others, "none, swish, relu, gelu, gelu_tanh or gelu_erf");
  return Activation::kGeluTanh;
}

}  // namespace hotops::ops
