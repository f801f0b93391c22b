#include "ops/common/activation.h"

#include <c10/util/Exception.h>

namespace hotops::ops {

Activation parse_activation(std::string_view name) {
  if (name == "none") return Activation::kNone;
  if (name == "swish") return Activation::kSwish;
  if (name == "relu") return Activation::kRelu;
  if (name == "gelu") return Activation::kGelu;
  TORCH_CHECK_VALUE(name == "gelu_tanh", "hotops: unknown activation '", name,
                    "'; expected none, swish, relu, gelu or gelu_tanh");
  return Activation::kGeluTanh;
}

}  // namespace hotops::ops
