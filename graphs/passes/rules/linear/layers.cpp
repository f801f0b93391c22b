#include "graphs/passes/rules/linear/layers.h"

namespace hotops::graphs::passes::linear {

Pattern layer(std::string_view x, std::string_view weight, std::string_view bias) {
  return op(ours("linear"),
            {named(x, any()), named(weight, any()), named(bias, any()), constant("none")});
}

Pattern reshaped_layer() {
  return perhaps_reshaped(layer("x", "linear_weight", "linear_bias"), "product_shape");
}

}  // namespace hotops::graphs::passes::linear
