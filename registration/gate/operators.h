#pragma once

#include "ops/gate/stock.h"
#include "registration/common/operator.h"

namespace hotops::registration::gate {

using TensorPair = std::tuple<Tensor, Tensor>;

struct Swish : Operator<Swish, Tensor(const Tensor&, double)> {
  static constexpr auto kName = "hotops::swish";
  static constexpr auto stock = ops::gate::stock::swish;
};

struct SwishBackward : Operator<SwishBackward, Tensor(const Tensor&, const Tensor&, double)> {
  static constexpr auto kName = "hotops::_swish_backward";
  static constexpr auto stock = ops::gate::stock::swish_backward;
};

struct Swiglu : Operator<Swiglu, Tensor(const Tensor&, const Tensor&)> {
  static constexpr auto kName = "hotops::swiglu";
  static constexpr auto stock = ops::gate::stock::swiglu;
};

struct SwigluBackward
    : Operator<SwigluBackward, TensorPair(const Tensor&, const Tensor&, const Tensor&)> {
  static constexpr auto kName = "hotops::_swiglu_backward";
  static constexpr auto stock = ops::gate::stock::swiglu_backward;
};

}  // namespace hotops::registration::gate
