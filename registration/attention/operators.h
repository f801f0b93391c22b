#pragma once

#include "ops/attention/stock.h"
#include "registration/common/operator.h"

namespace hotops::registration::attention {

using OptionalTensor = std::optional<Tensor>;

struct Attention
    : Operator<Attention, Tensor(const Tensor&, const Tensor&, const Tensor&, const OptionalTensor&,
                                 double, bool, std::optional<double>, bool)> {
  static constexpr auto kName = "hotops::attention";
  static constexpr auto stock = ops::attention::stock::attention;
};

}  // namespace hotops::registration::attention
